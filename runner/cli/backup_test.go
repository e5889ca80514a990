//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

func (r *rig) setAside(name string, e actions.Aside) {
	const dir = "/persist/vault/nodefsm/aside/"
	e.Time, e.About, e.Paths = r.clock.Now(), "the test's data", []string{serverDir}
	description, err := json.Marshal(e)
	require.NoError(r.t, err)
	r.write(dir+name+"/entry.json", string(description), dir+name+"/files"+serverDir+"/db/state.db", "12345")
}

func TestBackup_ListsWhatIsSetAside(t *testing.T) {
	withRig(t, func(r *rig) {
		assert.Contains(t, r.run("noderunner backup --list").errors, "the vault is not open")
		r.write("/run/nodefsm/var-lib-mounted", "")
		assert.Equal(t, "Nothing is set aside.\n", r.ok("noderunner backup --list"))
		assert.JSONEq(t, "[]", r.ok("noderunner backup --list --json"))

		r.setAside("join-1", actions.Aside{Kind: actions.AsideJoin})
		assert.Regexp(t, `join-1 .* 1 MiB +the test's data`, r.ok("noderunner backup --list"))
		var listed []actions.ListedAside
		require.NoError(t, json.Unmarshal([]byte(r.ok("noderunner backup --list --json")), &listed))
		require.Len(t, listed, 1)
		assert.Equal(t, "join-1", listed[0].Name)
		assert.EqualValues(t, 5, listed[0].Size)
	})
}

func TestRestore_RefusesWithTheReason(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write("/var/lib/nodefsm/k3s-installed", "v1.34.2+k3s1\n")
		r.start()
		defer r.stop()
		for reason, e := range map[string]actions.Aside{
			"would leave again at once": {Holds: actions.HoldsMember, Cluster: clusterID},
			"needed the room":           {Dropped: true},
			"damaged":                   {Damaged: true},
			"not set aside whole":       {Pending: []string{"/var/lib/"}},
			"a release of v1.35 first":  {Holds: actions.HoldsStandalone, K3s: "v1.35.0+k3s1"},
		} {
			r.setAside("entry", e)
			got := r.run("noderunner restore entry --yes")
			assert.Equal(t, 1, got.status)
			assert.Contains(t, got.errors, reason)
		}
		assert.Contains(t, r.run("noderunner restore ../other --yes").errors, "not found")

		r.setAside("entry", actions.Aside{Holds: actions.HoldsStandalone})
		r.wantCluster(`"password"`)
		r.pass(time.Second)
		assert.Contains(t, r.run("noderunner restore entry").errors, "would enter that again at once")
		assert.False(t, files.Present(r.host.FS, "/run/nodefsm/restore"))
	})
}

type hangingReboot struct{ r *rig }

func (h hangingReboot) Reboot(ctx context.Context) error {
	return actions.Sleep(ctx, h.r.clock, actions.Forever)
}

func TestRestore_BeginsOnlyWithYes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.replace = func(steps *actions.EVE) { steps.Rebooter = hangingReboot{r} }
		r.start()
		defer r.stop()
		r.setAside("join-1", actions.Aside{Holds: actions.HoldsStandalone})
		assert.Contains(t, r.ok("noderunner restore join-1"), "would be lost")
		r.pass(time.Minute)
		assert.Contains(t, r.ok("noderunner status --json"), `"state": "running"`)

		assert.Contains(t, r.ok("noderunner restore join-1 --yes"), "Restoring join-1")
		assert.Contains(t, r.ok("noderunner status --json"), `"state": "restore-reboot"`)
	})
}
