package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

var errLeaseLapsed = errors.New("the leader lease has not been renewed in time")

// save writes the draft if it differs from the stored node, and then makes the
// announcements. A failure is left in p.unsaved, and nothing is saved after it.
func (p *pass) save(ctx context.Context) {
	if p.unsaved != nil {
		return
	}
	if err := p.write(ctx); err != nil {
		p.unsaved = fmt.Errorf("patch node %s: %w", p.stored.Name, err)
		return
	}
	for _, announce := range p.announcements {
		announce()
	}
	p.announcements = nil
}

func (p *pass) write(ctx context.Context) error {
	if !p.leading() {
		return errLeaseLapsed
	}
	patch, err := p.draft.patch(p.stored)
	if err != nil || patch == nil {
		return err
	}
	// The client's retries must end within what is left of the lease.
	ctx, cancel := context.WithTimeout(ctx, p.LeaseDuration/3)
	defer cancel()
	node, err := p.Client.CoreV1().Nodes().Patch(ctx, p.stored.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		// Even a conflict may be the client's own retry meeting a write that succeeded.
		if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) {
			p.draft.ResourceVersion = p.stored.ResourceVersion
			p.view.Doubt(p.draft.Node)
		}
		return err
	}
	node.ManagedFields = nil
	p.stored = cluster.NewNode(node)
	p.view.Wrote(p.stored)
	return nil
}

// moved announces a transition.
func (p *pass) moved(ctx context.Context, profile string, from, to fsm.State) {
	log := p.Log.With(zap.String("node", p.stored.Name), zap.String("profile", profile))
	log.Info("state changed", zap.String("from", string(from)), zap.String("to", string(to)))
	p.event(p.stored, profile, "ChangedMaintenanceState", fmt.Sprintf("Profile %s has moved the node to the %s state", profile, to))
	if to == maintenance.InMaintenance {
		if err := p.metrics.countShuffles(ctx, p.Client, p.stored.Name, profile); err != nil {
			log.Warn("shuffled pods not counted", zap.Error(err))
		}
	}
}

// fail counts each failure of a profile's step. It tells only of a new one, so a
// node that is stuck causes no writes.
func (p *pass) fail(profile string, state fsm.State, err error) {
	p.metrics.transitionFailures.WithLabelValues(profile).Inc()
	if p.infos.lastError(p.stored.Name, profile) == err.Error() {
		return
	}
	p.Log.Error("state not changed", zap.String("node", p.stored.Name), zap.String("profile", profile), zap.Error(err))
	p.event(p.stored, profile, failedReason, fmt.Sprintf("Profile %s leaves the node in the %s state: %v", profile, state, err))
}

const failedReason = "ChangeMaintenanceStateFailed"

func (t *term) event(node *cluster.Node, profile, reason, note string) {
	const maxNote = 1024 // the API's limit, in bytes
	// The recorder folds events that differ only in their note into one.
	related := &corev1.ObjectReference{Kind: "MaintenanceProfile", Name: profile}
	t.events.Eventf(node.Node, related, corev1.EventTypeNormal, reason, "ChangeMaintenanceState",
		"%s", strings.ToValidUTF8(note[:min(len(note), maxNote)], ""))
}
