package addons

import (
	"context"
	"errors"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

// pullPatience is how long a wait lasts before the pods are listed to explain it.
const pullPatience = 5 * time.Second

// AwaitAddOns waits for all add-ons at once.
func (s *Steps) AwaitAddOns(ctx context.Context) error {
	if s.d.Has(device.LonghornDone) {
		return nil
	}
	// An adopted node may come here on a marker that cluster-init.sh set in vain.
	if err := errors.Join(s.InstallKubeVirt(ctx), s.InstallCDI(ctx)); err != nil {
		return err
	}
	workloads := []actions.Ref{multusDaemonSet()}
	if s.wantsKubeVirt() {
		workloads = append(workloads, kubeVirt().operator, cdi().operator)
	}
	var watched []actions.Query
	for _, ref := range workloads {
		watched = append(watched, kube.Only(ref))
	}
	var markers []device.Marker
	if s.wantsLonghorn() {
		watched = append(watched, inLonghorn(kube.DaemonSet), inLonghorn(engineImageKind), inLonghorn(longhornNodeKind))
		markers = append(markers, device.LonghornDone)
	}
	seen, began := map[string]bool{}, s.d.Clock.Uptime()
	err := kube.Await(ctx, s.d.Host, actions.Forever, func() string {
		var missing []string
		for _, ref := range workloads {
			missing = append(missing, kube.NotUp(ctx, s.d.Kubernetes, ref))
		}
		if s.wantsLonghorn() {
			what, err := s.mendLonghorn(ctx)
			missing = append(missing, kube.Explain(what, err))
		}
		what := kube.All(missing...)
		if !seen[what] {
			seen[what] = true
			actions.Progressed(ctx)
		} else if what != "" && s.d.Clock.Uptime()-began >= pullPatience {
			if cause := kube.Unpulled(ctx, s.d.Kubernetes, s.d.Identity().Node); cause != "" {
				return what + ": " + cause
			}
		}
		return what
	}, watched...)
	if err != nil {
		return err
	}
	return s.d.Mark(markers...)
}
