package sim_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// Each test here plants a bug between the runner and its host, and shows that
// the simulator catches it.

// unsynced is a file system on which nothing syncs /var/lib or a file in it.
type unsynced struct{ actions.FS }

type unsyncedFile struct{ afero.File }

func (unsyncedFile) Sync() error { return nil }

func (u unsynced) OpenFile(name string, flag int, perm fs.FileMode) (afero.File, error) {
	f, err := u.FS.OpenFile(name, flag, perm)
	if err == nil && strings.HasPrefix(name, "/var/lib/") {
		f = unsyncedFile{f}
	}
	return f, err
}

func (u unsynced) SyncAll(dir string) error {
	if slices.Contains([]string{"/var/lib", "/persist/vault", "/persist"}, dir) { // a sync of any of them covers /var/lib
		return nil
	}
	return u.FS.SyncAll(dir)
}

// applyHook is an API server with something extra before each apply.
type applyHook struct {
	actions.Kubernetes
	before func(context.Context, actions.Ref) error
}

func (a applyHook) Apply(ctx context.Context, ref actions.Ref, object json.RawMessage) error {
	if err := a.before(ctx, ref); err != nil {
		return err
	}
	return a.Kubernetes.Apply(ctx, ref, object)
}

// runHook is a launcher with something extra before each program.
type runHook struct {
	actions.Launcher
	before func(actions.Command)
}

func (r runHook) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	r.before(c)
	return r.Launcher.Run(ctx, c)
}

// requireCaught checks that a bug shows only once there is a fault, and that the
// sweep then names the invariant. For speed it keeps to the effects near the bug.
// Each gets every kind of loss, or the result would depend on how they are numbered.
func requireCaught(t *testing.T, invariant, near string, bug func(*sim.Node, *sim.Assembly)) {
	t.Helper()
	firstBoot := scenario(t, "first-boot")
	require.NoError(t, simulator().Play(sim.Run{Scenario: firstBoot, Tamper: bug}).Err())
	report := simulator().Sweep(firstBoot, sim.Effort{
		Tamper: bug, Exhaustive: true, Only: func(p sim.Point) bool { return strings.Contains(p.What, near) },
	})
	i := slices.IndexFunc(report.Failures, func(f sim.Failure) bool { return f.Invariant == invariant })
	require.GreaterOrEqual(t, i, 0, "%+v", report)
	assert.Contains(t, report.Failures[i].Replay, "nodelab simulate first-boot --fault ")
}

func TestSweep_CatchesAMissingFsync(t *testing.T) {
	requireCaught(t, "I7", "sync /persist/nodefsm/journal", func(_ *sim.Node, a *sim.Assembly) {
		a.Host.FS = unsynced{a.Host.FS}
	})
}

func TestSweep_CatchesAMarkerWrittenBeforeItsWork(t *testing.T) {
	requireCaught(t, "I7", "apply Namespace", func(_ *sim.Node, a *sim.Assembly) {
		host := a.Host
		a.Host.Kubernetes = applyHook{host.Kubernetes, func(_ context.Context, ref actions.Ref) error {
			if ref != kube.Ref(kube.Namespace, "eve-kube-app") {
				return nil
			}
			return files.Write(host.FS, "/var/lib/multus_initialized", nil, 0o644)
		}}
	})
}

func TestSweep_CatchesAnActionThatIsNotIdempotent(t *testing.T) {
	requireCaught(t, "I1", "longhorn-default-setting", func(_ *sim.Node, a *sim.Assembly) {
		api := a.Host.Kubernetes
		a.Host.Kubernetes = applyHook{api, func(ctx context.Context, ref actions.Ref) error {
			if _, err := api.Get(ctx, ref); err == nil && ref == kube.Ref(kube.Namespace, "longhorn-system") {
				return errors.New("already exists") // as "kubectl create" says
			}
			return nil
		}}
	})
}

func TestInvariants_EachCanFail(t *testing.T) {
	before := func(program string, do func(*sim.Node, actions.Host, actions.Command)) func(*sim.Node, *sim.Assembly) {
		return func(n *sim.Node, a *sim.Assembly) {
			host := a.Host
			a.Host.Launcher = runHook{host.Launcher, func(c actions.Command) {
				if strings.Contains(c.Path+" "+strings.Join(c.Args, " "), program) {
					do(n, host, c)
				}
			}}
		}
	}
	rotating := func(do func(*sim.Node, actions.Host)) func(*sim.Node, *sim.Assembly) {
		return func(n *sim.Node, a *sim.Assembly) {
			host := a.Host
			entering("rotate-token", func(n *sim.Node) { do(n, host) })(n, a)
		}
	}
	s := simulator()
	for _, planted := range []struct {
		want, scenario string
		bug            func(*sim.Node, *sim.Assembly)
	}{
		{"I2: node1 removes /persist/vault/volumes/replicas", "found", rotating(func(_ *sim.Node, h actions.Host) {
			_ = files.Remove(h.FS, "/persist/vault/volumes/replicas")
		})},
		{"I2: node1 removes " + k3s.TLSDir, "withdraw", func(n *sim.Node, a *sim.Assembly) {
			disk := a.Host.FS
			entering("await-peer", func(*sim.Node) { _ = files.Remove(disk, k3s.TLSDir) })(n, a)
		}},
		{"I3: node1 rotates its token", "found", rotating(func(_ *sim.Node, h actions.Host) {
			_ = files.Remove(h.FS, sim.SnapshotDir)
		})},
		{"I4: node1 starts k3s while another runs", "found", rotating(func(_ *sim.Node, h actions.Host) {
			_ = h.Launcher.Daemon("second").Start(actions.Command{Path: "k3s", Args: []string{"server"}})
		})},
		{"I5: node1 founds cluster", "leave", before("mount --bind", func(n *sim.Node, _ actions.Host, _ actions.Command) {
			if n.Wish != nil && n.Founds(n.Wish) {
				_ = files.Remove(n.Files, "/persist/vault/kube/rancher/k3s/server/db", sim.StoreDir, "/persist/vault/kube/edge-node-cluster-mode")
			}
		})},
		{"I6: node2 reboots 4 times", "join-retry", before("reboot", func(n *sim.Node, _ actions.Host, _ actions.Command) {
			const record, kept = sim.StoreDir + "/state.json", "/persist/first-record"
			_ = n.Publish(kept, cmp.Or(n.Text(kept), n.Text(record)))
			_ = n.Publish(record, n.Text(kept))
		})},
		{"I8: node1 has a secret in /persist/kubelog", "found", rotating(func(n *sim.Node, h actions.Host) {
			_ = files.Append(h.FS, "/persist/kubelog/k3s-install.log", n.Wish.Token)
		})},
	} {
		assert.ErrorContains(t, s.Play(sim.Run{Scenario: scenario(t, planted.scenario), Tamper: planted.bug}).Err(), planted.want)
	}
}

func TestInvariants_AnUnverifiedBinaryIsCaught(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	require.NoError(t, n.Offline().Write("/var/lib/k3s/bin/k3s", k3s.Binary(eve.K3sVersion+eve.TamperedSuffix), 0o755))
	w.Start()
	assert.ErrorContains(t, w.Err(), "I4: node1 runs a k3s binary that does not match its checksum")
}
