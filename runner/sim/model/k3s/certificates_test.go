package k3s

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Two worlds that share a cache draw the same seeds, but their clocks may differ.
func TestIssue_DoesNotDependOnWhatAnotherWorldHasIssued(t *testing.T) {
	var c Cache
	now := time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	for _, founded := range []time.Time{now, now.AddDate(0, -1, 0)} {
		ca := c.issue("server-ca", "seed", founded, nil)
		assert.Equal(t, ca.hash, c.issue("serving", "node1", now, ca).issuer.hash)
	}
}
