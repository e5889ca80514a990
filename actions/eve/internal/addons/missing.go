package addons

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const claimKind actions.Kind = "v1/PersistentVolumeClaim"

// missing returns the wanted add-ons that first boot went on without, and that
// have not been seen to work since. It gives [fs.ErrNotExist] on any other node.
func (s *Steps) missing() ([]addOn, error) {
	content, err := files.Read(s.d.FS, string(device.AddOnsMissing), 4096)
	if err != nil {
		return nil, err
	}
	names := strings.Split(string(content), "\n")
	return slices.DeleteFunc(s.addOns(), func(a addOn) bool {
		return !slices.Contains(names, a.Name) || !a.Wanted(s.d.Host) && !s.goesByDisk()
	}), nil
}

func (s *Steps) noteMissing(missing []addOn) error {
	var lines []byte
	for _, a := range missing {
		lines = fmt.Appendln(lines, a.Name)
	}
	return files.Update(s.d.FS, string(device.AddOnsMissing), lines, 0o644)
}

// Degraded has a sentence for each add-on that the node runs without, and for each postponed job.
func (s *Steps) Degraded() (sentences []string) {
	missing, _ := s.missing() // an unreadable /var/lib is reported as such
	for _, a := range missing {
		sentences = append(sentences, a.Loss)
	}
	for _, i := range s.included {
		if i.lost.Load() && wanted(s.d, i.AddOn) && !slices.Contains(sentences, i.Loss) {
			sentences = append(sentences, i.Loss)
		}
	}
	return slices.Concat(sentences, s.update.loss("The update of the add-ons has failed"), s.tie.loss("This tie-breaker is not set up yet"),
		s.rename.loss("The move to the device's new name is not over"),
		s.putBack.loss("What is missing of the add-ons could not be put back"))
}

// DeferAddOns ends first boot without the add-ons that do not work. It does not
// set [device.Initialized], so that cluster-init.sh would go on installing them.
func (s *Steps) DeferAddOns(ctx context.Context) error {
	missing, _, err := s.survey(ctx, s.wantedAddOns())
	for _, a := range missing {
		if a.marker != "" {
			err = errors.Join(err, s.d.Unmark(a.marker))
		}
	}
	if err := errors.Join(err, context.Cause(ctx), s.d.Sync()); err != nil {
		return err
	}
	return s.noteMissing(missing)
}

// KeepAddOns tries again for the add-ons that are missing, and fails with the
// reason for as long as one is.
func (s *Steps) KeepAddOns(ctx context.Context) error {
	before, err := s.missing()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	supplyErr := s.supply(ctx, slices.DeleteFunc(slices.Clone(before), func(a addOn) bool { return a.tended }))
	missing, what, err := s.survey(ctx, before)
	if err == nil && len(missing) < len(before) {
		err = s.d.Sync()
	}
	switch {
	case err != nil:
		return err
	case len(missing) > 0:
		downloads := s.pulls()
		downloads.advanced()
		return errors.Join(fmt.Errorf("waiting for %w%s", s.explained(ctx, what, supplyErr), downloads.shown), s.noteMissing(missing))
	case s.d.Has(device.Initialized):
		return s.d.Unmark(device.AddOnsMissing)
	}
	return s.noteMissing(nil) // [Steps.ResumeFirstBoot] does the rest
}

// ResumeFirstBoot follows the arrival of the last add-on on a standalone node. One
// that is still as new goes back to first boot, for its snapshot. Any other does
// without: a return to its workloads would find their volumes wiped.
func (s *Steps) ResumeFirstBoot(ctx context.Context) error {
	used, err := s.hasWorkloads(ctx)
	if err == nil && used {
		err = s.mark(device.Initialized)
	}
	if err != nil {
		return err
	}
	return s.d.Unmark(device.AddOnsMissing)
}

func (s *Steps) hasWorkloads(ctx context.Context) (bool, error) {
	claims, claimsErr := kube.List[kube.Object](ctx, s.d.Kubernetes, actions.Query{Kind: claimKind})
	pods, podsErr := kube.List[kube.Object](ctx, s.d.Kubernetes, kube.PodsOn(s.d.Identity().Node, "", ""))
	return len(claims) > 0 || slices.ContainsFunc(pods, func(pod kube.Object) bool {
		return !slices.Contains([]string{systemNamespace, kubeVirtNamespace, cdiNamespace, longhornNamespace}, pod.Namespace)
	}), errors.Join(claimsErr, podsErr)
}
