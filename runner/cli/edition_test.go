//go:build linux

package cli

import (
	"context"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	watchCacheFile = "/etc/kube/04-multinode-watch-cache.yaml"
	proxyOffFlag   = "/run/kube/mgmtproxy-disable"
	proxyNote      = "/run/mgmtproxy-containerd-env"
)

// hostSpy notes what a runner starts, runs and downloads.
type hostSpy struct {
	*rig
	actions.Network
	// events has a line for each start or stop of k3s, and each hook.
	events []string
	// env is that of each daemon's last start, and proxies those of the downloads.
	env     map[string][]string
	proxies []string
	failing []string
}

func spyOn(r *rig) *hostSpy {
	s := &hostSpy{rig: r, Network: r.host.Network, env: map[string][]string{}}
	r.host.Launcher, r.host.Network = s, s
	require.NoError(r.t, r.api.Put(actions.Ref{Kind: "v1/Node", Name: "edge-1"}, "{}")) // or k3s is restarted, to register it again
	return s
}

func (s *hostSpy) Fetch(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	if r.Socket == "" { // a call to containerd is no download
		s.proxies = append(s.proxies, r.Proxy)
	}
	return s.Network.Fetch(ctx, r)
}

func (s *hostSpy) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	if hook, ok := strings.CutPrefix(c.Path, "/etc/k3s-supervisor/hooks.d/"); ok {
		s.events = append(s.events, hook)
		if slices.Contains(s.failing, hook) {
			return nil, &actions.ExitError{Path: c.Path, Code: 3, Status: "exit status 3"}
		}
	}
	return s.rig.Run(ctx, c)
}

func (s *hostSpy) Daemon(name string) actions.Daemon { return spiedDaemon{s.rig.Daemon(name), s, name} }

// since returns the events since it was last called.
func (s *hostSpy) since() (events []string) {
	events, s.events = s.events, nil
	return events
}

type spiedDaemon struct {
	actions.Daemon
	spy  *hostSpy
	name string
}

func (d spiedDaemon) Start(c actions.Command) error {
	d.note("start")
	d.spy.env[d.name] = c.Env
	return d.Daemon.Start(c)
}

func (d spiedDaemon) Terminate() error {
	d.note("stop")
	return d.Daemon.Terminate()
}

func (d spiedDaemon) note(event string) {
	if d.name == "k3s" {
		d.spy.events = append(d.spy.events, event)
	}
}

func (r *rig) contentOf(name string) string {
	content, _ := afero.ReadFile(r.host.FS, name)
	return string(content)
}

// bootLater gives the node the files of a later EVE, and that pillar's topics.
func (r *rig) bootLater(namesAndTexts ...string) {
	r.write(namesAndTexts...)
	r.write("/run/zedagent/EdgeNodeInfo/global.json", r.contentOf(nodeInfo),
		actions.LaterClusterConfigTopic, `{"Initialized":true,"Valid":false,"ClusterID":{"UUID":"00000000-0000-0000-0000-000000000000"}}`)
}

func (r *rig) blank() { r.remove("/var/lib", savedDir); r.touch("/var/lib/.keep") }

func TestProxy_NotYetBoundWhenContainerdStarts(t *testing.T) {
	for _, sign := range []string{pillarBin + "mgmtproxy", watchCacheFile} {
		withRig(t, func(r *rig) {
			spy := spyOn(r)
			r.bootLater(sign, "")
			r.start()
			assert.Equal(t, []string{"start"}, spy.since(), "an installed node does not wait for the proxy")
			assert.Contains(t, spy.env["containerd"], "HTTPS_PROXY=http://127.0.0.1:5443", sign)
			assert.Contains(t, r.contentOf(proxyNote), "\nHTTPS_PROXY=http://127.0.0.1:5443\n")
			assert.Empty(t, spy.env["k3s"], "the cluster's own traffic would go to the proxy")
		})
	}
}

func TestProxy_NotYetBoundAtTheFirstDownload(t *testing.T) {
	withRig(t, func(r *rig) {
		spy := spyOn(r)
		r.blank()
		r.bootLater(watchCacheFile, "")
		r.start()
		assert.Equal(t, []string{"http://127.0.0.1:5443"}, slices.Compact(spy.proxies))
	})
}

func TestProxy_AbsentBeforeJune(t *testing.T) {
	withRig(t, func(r *rig) {
		spy := spyOn(r)
		r.bootLater("/etc/expected_versions.yaml", "kubevirt: \"v1.7.3\"\n")
		r.start()
		require.Contains(t, spy.env, "containerd")
		assert.Empty(t, spy.env["containerd"])
	})
}

func TestProxy_DisableFlagComesAndGoes(t *testing.T) {
	withRig(t, func(r *rig) {
		spy := spyOn(r)
		r.bootLater(watchCacheFile, "")
		r.start()
		r.write(proxyOffFlag, "")
		r.pass(10 * time.Second)
		assert.Empty(t, spy.env["containerd"])
		assert.Empty(t, r.contentOf(proxyNote))

		r.stop()
		r.remove(proxyOffFlag)
		r.start()
		assert.NotEmpty(t, spy.env["containerd"], "though it went while no runner ran")
		assert.NotEmpty(t, r.contentOf(proxyNote))

		r.stop()
		r.start()
		r.pass(time.Hour)
		assert.Equal(t, 2, r.daemons["containerd"].terminations)
		assert.Equal(t, []string{"start"}, spy.since(), "k3s goes on")
	})
}

func TestStopFlag_HoldsOnlyWhereThatEVEObeysIt(t *testing.T) {
	const inVault, inRun = "/var/lib/k3s-stop", "/run/kube/k3s-stop"
	script := func(flag string) []string {
		return []string{"/usr/bin/cluster-utils.sh", `K3S_STOP_FLAG="` + flag + "\"\n"}
	}
	for name, eve := range map[string]struct {
		files []string
		obeys string
	}{
		"March":                          {nil, inVault},
		"the topics moved, not the flag": {script(inVault), inVault},
		"the flag moved":                 {script(inRun), inRun},
		"July, with no scripts left":     {[]string{watchCacheFile, ""}, inRun},
		"the daemon":                     {[]string{watchCacheFile, "", "/usr/bin/kube-init", ""}, ""},
	} {
		for _, flag := range []string{inVault, inRun, "set by noderunner"} {
			withRig(t, func(r *rig) {
				if eve.files != nil {
					r.bootLater(eve.files...)
				}
				held := flag == eve.obeys || !path.IsAbs(flag)
				if path.IsAbs(flag) {
					r.write(flag, "")
				} else {
					r.ok("noderunner k3s stop")
				}
				r.start()
				assert.Equal(t, held, r.daemons["k3s"].process.PID == 0, "%s, %s", name, flag)
				assert.Equal(t, held, strings.Contains(r.ok("noderunner k3s status"), "Present"), "%s, %s", name, flag)
			})
		}
	}
}

func TestStopFlag_SetByNoderunnerOutlastsAnUpdateOfEVE(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.ok("noderunner k3s stop")
		r.stop()
		r.bootLater(watchCacheFile, "")
		r.start()
		assert.Zero(t, r.daemons["k3s"].process.PID)
		r.ok("noderunner k3s start")
		r.pass(time.Second)
		assert.NotZero(t, r.daemons["k3s"].process.PID)
	})
}

const cpusetRoot = "/sys/fs/cgroup/cpuset/"

// cpusetSpy notes the cpusets that are written, in order.
type cpusetSpy struct {
	actions.FS
	written []string
}

func (s *cpusetSpy) OpenFile(name string, flag int, perm os.FileMode) (afero.File, error) {
	if group, ok := strings.CutPrefix(name, cpusetRoot); ok && flag&os.O_WRONLY != 0 {
		s.written = append(s.written, path.Dir(group))
	}
	return s.FS.OpenFile(name, flag, perm)
}

func TestFirstBoot_BorrowsAllCPUsAndALaterRunnerGivesThemBack(t *testing.T) {
	withRig(t, func(r *rig) {
		confined := map[string]string{
			".": "0-7", "kubepods": "0-7", "eve": "0-1", "eve/containerd": "0", "eve/services": "0-1", "eve/services/kube": "1", "eve/services/pillar": "0",
		}
		for group, cpus := range confined {
			r.write(path.Join(cpusetRoot, group, "cpuset.cpus"), cpus+"\n")
		}
		now := func() map[string]string {
			all := maps.Clone(confined)
			for group := range all {
				all[group] = strings.TrimSpace(r.contentOf(path.Join(cpusetRoot, group, "cpuset.cpus")))
			}
			return all
		}
		spy := &cpusetSpy{FS: r.host.FS}
		r.host.FS = spy
		require.NoError(t, files.Rename(r.host.FS, "/var/lib", "/installed"))
		require.NoError(t, files.Rename(r.host.FS, savedDir, "/saved"))
		r.blank()

		lent := []string{"eve", "eve/services", "eve/services/kube", "eve/services/pillar"}
		for range 2 {
			r.start()
			assert.Equal(t, lent, spy.written)
			assert.Equal(t, "0-7", now()["eve/services/kube"])
			r.stop()
		}

		// A service that has started meanwhile has inherited the loan.
		r.write(cpusetRoot+"eve/services/late/cpuset.cpus", "0-7\n")
		confined["eve/services/late"], spy.written = "0-1", nil
		r.remove("/var/lib", "/persist/nodefsm")
		require.NoError(t, files.Rename(r.host.FS, "/installed", "/var/lib"))
		r.start()
		assert.Equal(t, confined, now())
		assert.Equal(t, []string{"eve/services/pillar", "eve/services/late", "eve/services/kube", "eve/services", "eve"}, spy.written)

		spy.written = nil
		r.stop()
		r.start()
		assert.Empty(t, spy.written, "an installed node borrows nothing")
	})
}
