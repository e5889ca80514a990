//go:build lab && soak

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const deadWebhook = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard}, webhooks: [{
  name: guard.example.com, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {service: {namespace: default, name: gone}},
  rules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [nodes, nodes/status]}]}]}`

func TestWebhook_ThatHasOutlivedItsPodIsNamed(t *testing.T) {
	n := up(t).node("node1")
	require.NoError(t, n.with(deadWebhook, "kubectl apply -f -").err)
	n.powerCycle()
	began := time.Now()
	assert.False(t, n.awaitStatus(func(s status) bool { return s.says("guard.example.com") }).Ready)
	t.Log("named after", time.Since(began).Round(time.Second))
	n.sh("kubectl delete validatingwebhookconfiguration guard")
	n.awaitReady()
}
