package addons

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
)

func TestKeepCDIProxy_NotYetBoundThenDisabled(t *testing.T) {
	withInstalled(t, func(r *rig) {
		config := func() string {
			r.do((*Steps).KeepCDIProxy)
			return r.field(cdi().object, "spec", "config")
		}
		r.write(device.WatchCacheDropIn, "")
		assert.Contains(t, config(), "169.254.100.1:5443")

		r.write(string(device.ProxyOffFlag), "")
		r.memory.Stage = actions.StageMember
		assert.Contains(t, config(), "169.254.100.1:5443", "the other members use it")
		r.memory.Stage = actions.StageStandalone
		assert.NotContains(t, config(), "importProxy")

		r.remove(string(device.ProxyOffFlag))
		assert.Contains(t, config(), "169.254.100.1:5443")
	})
}
