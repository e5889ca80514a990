package k3s

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

type renamedHost struct{ Owner }

func (renamedHost) NodeName() string { return "second" }

func TestNodeName_StaysUnlessTheHostMovesItsNode(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		c := Config{Host: actions.Host{FS: actionstest.NewFS(clock, actionstest.NewDisk())}, Owner: renamedHost{}}
		assert.Equal(t, "second", New(c).Owner.NodeName())
		require.NoError(t, files.Write(c.FS, c.Layout.dropIn(nameDropIn), settings{NodeName: "first"}.encode(), 0o600))
		assert.Equal(t, "first", New(c).Owner.NodeName())
		c.Renames = true
		assert.Equal(t, "second", New(c).Owner.NodeName())
	})
}
