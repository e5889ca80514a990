package addons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// pullPatience is how long a wait lasts before the pods are listed to explain it.
	pullPatience = 5 * time.Second
	// supplyPause is between two attempts to apply an add-on that is not there.
	supplyPause = 30 * time.Second
)

// supply applies each add-on that is not there, whatever becomes of the others.
func (s *Steps) supply(ctx context.Context, addOns []addOn) (err error) {
	for _, a := range addOns {
		if a.supply != nil {
			err = errors.Join(err, a.supply(ctx))
		} else {
			err = errors.Join(err, s.call(ctx, a.Apply))
		}
	}
	return err
}

// survey returns the add-ons that do not work and what they lack, and sets the
// markers of the others.
func (s *Steps) survey(ctx context.Context, addOns []addOn) (missing []addOn, what string, err error) {
	var lacking []string
	for _, a := range addOns {
		if what := a.Missing(ctx, s.d.Host); what != "" {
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

// explained adds to a wait the reasons that the add-ons' own objects do not tell.
func (s *Steps) explained(ctx context.Context, what string, supplyErr error) error {
	reasons := errors.Join(supplyErr, kube.Unpulled(ctx, s.d.Kubernetes, s.d.Identity().Node))
	if reasons == nil {
		return errors.New(what)
	}
	return actions.RemedyOf(reasons).Errorf("%s: %s", what, strings.ReplaceAll(reasons.Error(), "\n", "; "))
}

// AwaitAddOns waits until all add-ons work. It also applies those that an earlier
// state has given up on, or that cluster-init.sh has marked in vain.
func (s *Steps) AwaitAddOns(ctx context.Context) error {
	addOns, downloads := s.wantedAddOns(), s.pulls()
	seen, began := map[string]bool{}, s.d.Clock.Uptime()
	supplyErr, suppliedAt := s.supply(ctx, addOns), s.d.Clock.Uptime()
	var watched []actions.Query
	for _, a := range addOns {
		watched = append(watched, a.Watches...)
	}
	var markErr error
	err := kube.Await(ctx, s.d.Host, actions.Forever, func() string {
		if supplyErr != nil && s.d.Clock.Uptime()-suppliedAt >= supplyPause {
			supplyErr, suppliedAt = s.supply(ctx, addOns), s.d.Clock.Uptime()
		}
		var what string
		addOns = slices.DeleteFunc(addOns, func(a addOn) bool { return !a.Wanted(s.d.Host) })
		if _, what, markErr = s.survey(ctx, addOns); what == "" {
			return ""
		}
		if downloads.advanced() || !seen[what] {
			seen[what] = true
			actions.Progressed(ctx)
		}
		if supplyErr != nil || s.d.Clock.Uptime()-began >= pullPatience {
			what = actions.Obstacle(ctx, s.explained(ctx, what, supplyErr))
		}
		if wish, _ := s.d.Wish(); wish.ID != "" { // an unusable one has no ID
			return fmt.Sprintf("%s%s; cluster %s comes after that", what, downloads.shown, wish.ID)
		}
		return what + downloads.shown
	}, watched...)
	return errors.Join(err, markErr)
}
