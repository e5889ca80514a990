package sim

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// askK3s is a request to port 6443 of some node.
func (n network) askK3s(ctx context.Context, r actions.Request, path string) (io.ReadCloser, error) {
	err := n.alive()
	if r.Method != "" && r.Method != http.MethodGet {
		err = n.permit(r.Method + " " + path)
	}
	if err != nil {
		return nil, err
	}
	var body string
	var answered actions.Signal
	wake, pending := answered.Next(), true
	n.node.world.Fleet.Request(n.node.Machine, r, func(text string, failure error) {
		body, err, pending = text, failure, false
		answered.Notify()
	})
	if pending {
		n.clock.Wait(ctx, actions.Forever, wake)
	}
	if pending {
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.URL, err)
	}
	return io.NopCloser(strings.NewReader(body)), nil
}
