package actions_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
)

func TestK3sVersion_MovesByOneMinorAtMostAndNeverBack(t *testing.T) {
	const from = actions.K3sVersion("v1.34.2+k3s1")
	for to, want := range map[actions.K3sVersion]struct{ become, beside bool }{
		"v1.34.1+k3s1":     {true, true},
		"v1.35.0-rc1+k3s1": {true, true},
		"v1.33.9+k3s2":     {false, true},
		"v1.36.0+k3s1":     {false, false},
		"v1.4.0+k3s1":      {false, false},
		"":                 {true, true},
	} {
		assert.Equal(t, want.become, from.MayBecome(to), to)
		assert.Equal(t, want.beside, from.MayServeBeside(to), to)
	}
	assert.Equal(t, "v1.35", from.Series(1))
}
