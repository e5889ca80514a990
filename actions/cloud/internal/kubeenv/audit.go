package kubeenv

import (
	"cmp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions/internal/yamlmap"
)

// Audit says what the API server writes to its audit log. The zero value is nothing.
type Audit struct {
	Policy []byte `json:"-"`
	Args   []string
}

// defaultPolicy records every request but the heartbeats, and no body that can hold a credential.
const defaultPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", "/version"]
- level: None
  userGroups: ["system:nodes"]
  resources: [{group: coordination.k8s.io, resources: [leases]}]
- level: Metadata
  resources:
  - {group: "", resources: [secrets, configmaps, serviceaccounts/token, events]}
  - {group: authentication.k8s.io}
- level: Request
  verbs: [create, update, patch, delete, deletecollection]
- level: Metadata
`

func (v *values) audit() Audit {
	on := v.flag("ENABLE_APISERVER_ADVANCED_AUDIT")
	policy, backends := v.get("ADVANCED_AUDIT_POLICY"), v.list("ADVANCED_AUDIT_BACKEND")
	args := slices.Concat(
		option("audit-log-mode", v.oneOf("ADVANCED_AUDIT_LOG_MODE", "batch", "blocking", "blocking-strict")),
		option("audit-log-batch-buffer-size", v.number("ADVANCED_AUDIT_LOG_BUFFER_SIZE")),
		option("audit-log-batch-max-size", v.number("ADVANCED_AUDIT_LOG_MAX_BATCH_SIZE")),
		option("audit-log-batch-max-wait", v.duration("ADVANCED_AUDIT_LOG_MAX_BATCH_WAIT")),
		option("audit-log-batch-throttle-qps", v.match("ADVANCED_AUDIT_LOG_THROTTLE_QPS", `\d+(\.\d+)?`, "a number")),
		option("audit-log-batch-throttle-burst", v.number("ADVANCED_AUDIT_LOG_THROTTLE_BURST")),
		option("audit-log-truncate-enabled", v.oneOf("ADVANCED_AUDIT_TRUNCATING_BACKEND", "true", "false")))
	if !on {
		if policy != "" && v.get("ENABLE_APISERVER_ADVANCED_AUDIT") == "" {
			v.problem("ADVANCED_AUDIT_POLICY", "nothing is audited unless ENABLE_APISERVER_ADVANCED_AUDIT is true; set that to true or false")
		}
		return Audit{}
	}
	if slices.ContainsFunc(backends, func(backend string) bool { return backend != "log" }) {
		v.problem("ADVANCED_AUDIT_BACKEND", "only log is rebuilt; have a log shipper send the file on")
	}
	if policy != "" && !isPolicy([]byte(policy)) {
		v.problem("ADVANCED_AUDIT_POLICY", "not the YAML of a Policy of audit.k8s.io/v1, with rules that each have a level")
		policy = ""
	}
	return Audit{Policy: []byte(strings.TrimSpace(cmp.Or(policy, defaultPolicy)) + "\n"), Args: args}
}

func isPolicy(text []byte) bool {
	type rule struct{ Level string }
	var policy struct {
		APIVersion, Kind string
		Rules            []rule
	}
	if _, err := yamlmap.Parse(text, Limit); err != nil || yaml.Unmarshal(text, &policy) != nil {
		return false
	}
	return policy.APIVersion == "audit.k8s.io/v1" && policy.Kind == "Policy" && len(policy.Rules) > 0 &&
		!slices.ContainsFunc(policy.Rules, func(r rule) bool {
			return !slices.Contains([]string{"None", "Metadata", "Request", "RequestResponse"}, r.Level)
		})
}
