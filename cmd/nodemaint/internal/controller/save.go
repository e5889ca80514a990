package controller

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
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
