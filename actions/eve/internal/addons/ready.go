package addons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	// pullPatience is how long a wait lasts before the pods are listed to explain it.
	pullPatience = 5 * time.Second
	// supplyPause is between two attempts to apply an add-on that is not there.
	supplyPause = 30 * time.Second
)

// addOnName is an add-on's line in [device.AddOnsMissing].
type addOnName string

// addOn is one of the things that first boot installs.
type addOn struct {
	name addOnName
	// loss is the sentence for a node that runs without it.
	loss   string
	wanted bool
	// supply applies it, unless that has been done.
	supply func(context.Context) error
	// tended says that a chore of its own supplies it after first boot.
	tended bool
	// lacks says what keeps it from working, or "".
	lacks func(context.Context) string
	// marker, if any, is set once all add-ons that share it work.
	marker device.Marker
}

func (s *Steps) addOns() []addOn {
	unless := func(done func() bool, what string) func(context.Context) string {
		return func(context.Context) string {
			if done() {
				return ""
			}
			return what
		}
	}
	return []addOn{{
		name: "multus", loss: "Multus does not work yet, so applications have no network.",
		wanted: true, supply: s.InstallMultus, tended: true,
		lacks: func(ctx context.Context) string { return kube.NotUp(ctx, s.d.Kubernetes, multusDaemonSet()) },
	}, {
		name: "debug-user", loss: "The debug user is not made yet, so edgeview cannot use kubectl.",
		wanted: true, supply: s.CreateDebugUser, tended: true,
		lacks: unless(func() bool { return s.d.Has(device.DebugUserDone) }, "the debug user"),
	}, {
		name: "boot-image", loss: "The boot image is not imported yet, so no container can run as a virtual machine.",
		wanted: s.wantsBootImage(), supply: s.KeepBootImage, tended: true,
		lacks: unless(s.bootImageDone.Load, "the boot image"),
	}, {
		name: "kubevirt", loss: "KubeVirt does not work yet, so no virtual machine can run.",
		wanted: s.wantsKubeVirt(), supply: s.supplyKubeVirt, marker: device.KubeVirtDone,
		lacks: func(ctx context.Context) string { return s.undeployed(ctx, kubeVirt()) },
	}, {
		name: "cdi", loss: "CDI does not work yet, so no image can be imported into a volume.",
		wanted: s.wantsKubeVirt(), supply: s.supplyCDI, marker: device.KubeVirtDone,
		lacks: func(ctx context.Context) string { return s.undeployed(ctx, cdi()) },
	}, {
		name: "longhorn", loss: "Longhorn does not work yet, so applications have no volumes.",
		wanted: s.wantsLonghorn(), supply: s.supplyLonghorn, marker: device.LonghornDone,
		lacks: func(ctx context.Context) string { return kube.Explain(s.mendLonghorn(ctx)) },
	}, {
		name: "descheduler", loss: "The descheduler is not installed yet, so applications do not move back to this node.",
		wanted: s.wantsDescheduler(), supply: s.supplyDescheduler, tended: true, lacks: s.deschedulerLacks,
	}}
}

func (s *Steps) wantedAddOns() []addOn {
	return slices.DeleteFunc(s.addOns(), func(a addOn) bool { return !a.wanted })
}

// supply applies each add-on that is not there, whatever becomes of the others.
func supply(ctx context.Context, addOns []addOn) (err error) {
	for _, a := range addOns {
		err = errors.Join(err, a.supply(ctx))
	}
	return err
}

// survey returns the add-ons that do not work and what they lack, and sets the
// markers of the others.
func (s *Steps) survey(ctx context.Context, addOns []addOn) (missing []addOn, what string, err error) {
	var lacking []string
	for _, a := range addOns {
		if what := a.lacks(ctx); what != "" {
			missing, lacking = append(missing, a), append(lacking, what)
		}
	}
	for _, a := range addOns {
		if a.marker != "" && !slices.ContainsFunc(missing, func(other addOn) bool { return other.marker == a.marker }) {
			err = errors.Join(err, s.mark(a.marker))
		}
	}
	return missing, kube.All(lacking...), err
}

// cause returns the reasons for a wait that the add-ons' own objects do not tell.
func (s *Steps) cause(ctx context.Context, supplyErr error) (text string) {
	if supplyErr != nil {
		text = ": " + strings.ReplaceAll(supplyErr.Error(), "\n", "; ")
	}
	if unpulled := kube.Unpulled(ctx, s.d.Kubernetes, s.d.Identity().Node); unpulled != "" {
		text += ": " + unpulled
	}
	return text
}

// AwaitAddOns waits until all add-ons work. It also applies those that an earlier
// state has given up on, or that cluster-init.sh has marked in vain.
func (s *Steps) AwaitAddOns(ctx context.Context) error {
	addOns, downloads := s.wantedAddOns(), s.pulls()
	seen, began := map[string]bool{}, s.d.Clock.Uptime()
	supplyErr, suppliedAt := supply(ctx, addOns), s.d.Clock.Uptime()
	var markErr error
	err := kube.Await(ctx, s.d.Host, actions.Forever, func() string {
		if supplyErr != nil && s.d.Clock.Uptime()-suppliedAt >= supplyPause {
			supplyErr, suppliedAt = supply(ctx, addOns), s.d.Clock.Uptime()
		}
		var what string
		if _, what, markErr = s.survey(ctx, addOns); what == "" {
			return ""
		}
		if downloads.advanced() || !seen[what] {
			seen[what] = true
			actions.Progressed(ctx)
		}
		if supplyErr != nil || s.d.Clock.Uptime()-began >= pullPatience {
			what += s.cause(ctx, supplyErr)
		}
		if wish, _ := s.d.Wish(); wish.ID != "" { // an unusable one has no ID
			return fmt.Sprintf("%s%s; cluster %s comes after that", what, downloads.shown, wish.ID)
		}
		return what + downloads.shown
	}, s.watched()...)
	return errors.Join(err, markErr)
}

// watched returns the objects by which the add-ons are seen to work.
func (s *Steps) watched() []actions.Query {
	watched := []actions.Query{kube.Only(multusDaemonSet())}
	if s.wantsKubeVirt() {
		watched = append(watched, kube.Only(kubeVirt().object), kube.Only(cdi().object))
	}
	if s.wantsLonghorn() {
		watched = append(watched, inLonghorn(kube.DaemonSet), inLonghorn(engineImageKind), inLonghorn(longhornNodeKind), s.instanceManagers())
	}
	return watched
}
