package eve_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

func TestInstallK3s_OnlyAMirrorOnTheNodeIsAskedWithoutTheProxy(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write("/hostfs/containers/services/pillar/rootfs/opt/zededa/bin/mgmtproxy", "")
		require.Error(t, r.InstallK3s(r.ctx))
		var proxied []bool
		for _, request := range r.requested {
			proxied = append(proxied, strings.HasSuffix(request, " http://127.0.0.1:5443"))
		}
		assert.Equal(t, []bool{false, true, true}, proxied, r.requested)
	}, func(s *actions.Settings) {
		s.Sources.Mirrors = []string{"http://localhost:8080", "http://mirror.example"}
	})
}
