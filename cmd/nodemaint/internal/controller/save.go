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
	if err := p.markEntry(ctx); err != nil {
		return err
	}
	patch, err := p.draft.patch(p.stored)
	if err != nil || patch == nil {
		return err
	}
	if !p.leading() { // only a check that follows the mark shows that the next leader will see it
		return errLeaseLapsed
	}
	node, err := p.patch(ctx, p.stored.Name, patch)
	if err != nil {
		// Even a conflict may be the client's own retry meeting a write that succeeded.
		if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) {
			p.draft.ResourceVersion = p.stored.ResourceVersion
			p.view.Doubt(p.draft.Node)
		}
		return err
	}
	p.stored = node
	return nil
}

// patch sends a merge patch, and puts the result in the view.
func (t *term) patch(ctx context.Context, name string, patch []byte) (*cluster.Node, error) {
	// The client's retries must end within what is left of the lease.
	ctx, cancel := context.WithTimeout(ctx, t.LeaseDuration/3)
	defer cancel()
	patched, err := t.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return nil, err
	}
	patched.ManagedFields = nil
	node := cluster.NewNode(patched)
	t.view.Wrote(node)
	return node, nil
}
