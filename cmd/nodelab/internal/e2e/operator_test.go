//go:build lab

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func checkOperator(t *testing.T, l lab) {
	n := l.node("node1")
	assert.NotContains(t, n.sh("noderunner doctor"), "skipped")
	n.await(`kubectl describe node node1 | grep -q 'noderunner .*resume -> running'`, "")

	n.sh(`mkdir /tmp/bundle && noderunner bundle -o - | tar -xz -C /tmp/bundle`)
	assert.Equal(t, n.sh("noderunner plan"), n.sh("noderunner plan --root /tmp/bundle"))
	secrets := n.sh(`cd /var/lib; sed 's/.*://' rancher/k3s/server/token k3s-node-password; sed -n 2p rancher/k3s/server/tls/server-ca.key`)
	assert.Len(t, strings.Fields(secrets), 3)
	assert.Empty(t, n.with(strings.TrimSpace(secrets), "grep -rlFf - /tmp/bundle || test $? = 1").stdout)

	n.sh(`ln -s /usr/bin/noderunner /tmp/k3s-stop; kill ` + watchdogPID)
	n.await("! noderunner status >&2 && ! pgrep -xf 'noderunner run'", "")
	assert.Contains(t, n.sh("/tmp/k3s-stop"), "k3s stopped")
	assert.Equal(t, "0", strings.TrimSpace(n.try(k3sServers).stdout))
	n.sh("noderunner k3s start; setsid noderunner run </dev/null >/run/runner.log 2>&1 &")
	n.sh("noderunner wait --for running --timeout " + patience.String())
	n.awaitOneK3s()
}
