package node

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestBadConfig_AChoreRunsOnlyIfItsDeclarationSaysSo(t *testing.T) {
	b, nothing := lifecycle.Declare(), func(actions.EVE, context.Context) error { return nil }
	b.Chore("harmless", nothing).With(k3sflow.NeedsNoSettings{}).Doc("Do nothing.")
	b.Chore("unsaid", nothing).Doc("Do nothing.")
	skipped := map[string]bool{}
	for _, chore := range b.MustBuild().Chores() {
		skipped[chore.Name] = eveUnconfigured().Skips(chore)
	}
	assert.Subset(t, skipped, map[string]bool{
		"harmless": false, "logs": false, "kubeconfigs": false, "images": false,
		"unsaid": true, "k3s-release": true, "components": true, "reboot-request": true,
	})
}
