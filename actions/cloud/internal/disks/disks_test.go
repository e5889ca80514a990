package disks_test

import (
	"testing"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/disks"
)

func TestLocalSSDs(t *testing.T) {
	fsys := actionstest.NewFS(actions.NewSystemClock(), actionstest.NewDisk())
	require.NoError(t, fsys.MkdirAll("/dev/disk/by-id", 0o755))
	for _, name := range []string{"google-local-nvme-ssd-10", "google-local-ssd-0", "google-local-ssd-0-part1", "google-persistent-disk-0"} {
		require.NoError(t, afero.WriteFile(fsys, "/dev/disk/by-id/"+name, nil, 0o600))
	}
	found, err := disks.LocalSSDs(fsys)
	require.NoError(t, err)
	assert.Equal(t, []disks.Disk{
		{Device: "/dev/disk/by-id/google-local-nvme-ssd-10", Dir: "/mnt/disks/ssd10"},
		{Device: "/dev/disk/by-id/google-local-ssd-0", Dir: "/mnt/disks/ssd0"},
	}, found)
}
