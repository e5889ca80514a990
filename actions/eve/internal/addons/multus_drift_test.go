package addons

import (
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

func TestMultus_IsRestartedOnceForATokenThatWillNotLast(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		from, until time.Duration
		restarted   bool
	}{
		"new":                {0, 365 * day, false},
		"near its end":       {-340 * day, 25 * day, true},
		"from the future":    {700 * day, 1065 * day, true},
		"short, and new":     {-time.Minute, time.Hour, false},
		"short, and half up": {-40 * time.Minute, 20 * time.Minute, true},
	} {
		withInstalled(t, func(r *rig) {
			pod := actions.Ref{Kind: kube.PodKind, Namespace: systemNamespace, Name: "multus"}
			start := func() {
				r.put(pod, `{"metadata": {"labels": {"app": "multus"}}, "spec": {"nodeName": "`+nodeName+`"}}`)
			}
			claims := fmt.Appendf(nil, `{"iat": %d, "exp": %d}`, r.clock.Now().Add(c.from).Unix(), r.clock.Now().Add(c.until).Unix())
			r.write(multusKubeconfig, "users:\n- user:\n    token: \"e30."+base64.RawURLEncoding.EncodeToString(claims)+".c2ln\"\n")
			start()
			r.do((*Steps).keepMultus)
			assert.Equal(t, c.restarted, !r.has(pod), name)
			start()
			assert.Empty(t, r.do((*Steps).keepMultus), name)
		})
	}
}
