//go:build lab

package firewall_test

import (
	"context"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/firewall"
)

// isolated runs the real iptables, each time in a new network namespace that has
// no link and is loaded with the rules that the last one ended with.
type isolated struct {
	actions.Launcher
	rules string
}

func (l *isolated) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	const script = `printf %s "$0" | iptables-restore && "$@" && echo SAVED && iptables-save | grep -v '^#'`
	cmd := exec.CommandContext(ctx, "unshare", append([]string{"--net", "sh", "-c", script, l.rules, c.Path}, c.Args...)...)
	cmd.Stdin = c.Stdin
	out, err := cmd.Output()
	output, saved, _ := strings.Cut(string(out), "SAVED\n")
	l.rules = saved
	return []byte(output), err
}

func TestApply_AddsOnceAndTakesBack(t *testing.T) {
	host := &isolated{rules: "*filter\n:FORWARD DROP [0:0]\nCOMMIT\n*nat\n:THEIRS - [0:0]\n-A POSTROUTING -j THEIRS\nCOMMIT\n"}
	rules := firewall.Rules{Pods: netip.MustParsePrefix("10.64.0.0/14"), ConcealMetadata: true}
	require.NoError(t, rules.Apply(t.Context(), host))
	once := host.rules
	assert.Contains(t, once, "-A NODEFSM-FORWARD -p sctp -j ACCEPT")
	assert.NotContains(t, once, "NODEFSM-INPUT", "its policy is to accept")
	assert.Contains(t, once, "--dport 80 -j DNAT")
	assert.Contains(t, once, "MASQUERADE")

	require.NoError(t, rules.Apply(t.Context(), host))
	assert.Equal(t, once, host.rules)

	require.NoError(t, firewall.Rules{}.Apply(t.Context(), host))
	assert.NotRegexp(t, "DNAT|MASQUERADE", host.rules)
	assert.Contains(t, host.rules, "-A POSTROUTING -j THEIRS")
}
