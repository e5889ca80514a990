package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// enteringAnnotation marks a node that the leader is about to put in maintenance.
//
// A patch can arrive long after its sender has checked the lease, when the next
// leader has given the turn to another node. So a leader marks the node, checks its
// lease, and patches the marked version alone. The next leader finds the mark and
// removes it, which replaces that version.
const enteringAnnotation = "nodefsm.github.io/entering"

func marked(node *cluster.Node) bool { return node.Annotations[enteringAnnotation] != "" }

// markEntry marks the stored node if the draft puts one of its profiles in maintenance.
func (p *pass) markEntry(ctx context.Context) (err error) {
	enters := slices.ContainsFunc(p.draft.profiles, func(profile *maintconfig.Profile) bool {
		return p.draft.Record.Profiles[profile.Name].Current == maintenance.InMaintenance &&
			p.stored.Record.Profiles[profile.Name].Current != maintenance.InMaintenance
	})
	if !enters || marked(p.stored) {
		return nil
	}
	node, err := p.patch(ctx, p.stored.Name, fmt.Appendf(nil,
		`{"metadata":{"resourceVersion":%q,"annotations":{%q:"true"}}}`, p.stored.ResourceVersion, enteringAnnotation))
	if err == nil {
		p.stored = node
	}
	return err
}

// fence removes the marks of earlier leaders. It fails only if ctx ends.
func (t *term) fence(ctx context.Context) error {
	unmark := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, enteringAnnotation)
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		for _, node := range t.view.All() {
			if !marked(node) {
				continue
			}
			if _, err := t.patch(ctx, node.Name, unmark); err != nil && !apierrors.IsNotFound(err) {
				t.Log.Error("no node moves until the last leader's mark is removed", zap.String("node", node.Name), zap.Error(err))
				return false, nil
			}
		}
		return true, nil
	})
}
