//go:build lab

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

// TestSandbox runs no runner: it checks the instrument that the other tests use.
func TestSandbox(t *testing.T) {
	l, overlay := newLab(t), t.TempDir()
	own := filepath.Join(l.dir, "releases/github.com/kubevirt/kubevirt/releases/download/v1.6.0/kubevirt-cr.yaml")
	write(t, own, "mine")
	write(t, filepath.Join(overlay, "etc/greeting"), "hello")
	l.run("up", "--nodes", "2", "--no-wait", "--overlay", overlay, "--entrypoint", "echo boot >>/run/entrypoint; exit 3")

	l.step("exec passes input, output and status", checkExec)
	l.step("a node cannot change the host", checkIsolation)
	l.step("a cut loses exactly what was not synced", checkCut)
	l.step("a node that reboots is booted again", checkReboot)
	l.step("the release server is the only way out", checkReleases)
	l.step("pillar publishes and withdraws a cluster", checkClusterTopics)
	l.step("noderunner refuses a machine that is not EVE", checkRefusal)
	l.step("down leaves only the user's files", func(t *testing.T, l lab) {
		assert.Contains(t, l.try("up").stderr, "already a lab")
		cgroups := l.cgroups()
		found := strings.Join(l.leftovers(cgroups), "\n")
		for _, kind := range []string{"cgroup ", "process ", "mount ", "loop ", "file "} {
			require.Contains(t, found, kind, "the search must see a lab that is up")
		}
		l.run("down")
		assert.Empty(t, l.leftovers(cgroups))
		assert.FileExists(t, own)
		assert.NoDirExists(t, filepath.Join(l.dir, "releases/github.com/k3s-io"))
	})
}

func checkExec(t *testing.T, l lab) {
	r := l.feed("in", "exec", "node1", "--", "sh", "-c", "cat; echo err >&2; exit 7")
	assert.Equal(t, []any{"in", "err\n", 7}, []any{r.stdout, r.stderr, r.status})
	assert.Equal(t, 127, l.try("exec", "node1", "--", "no-such-program").status)
	assert.Equal(t, 1, l.try("exec", "node3", "--", "true").status)
	l.node("node1").await("cat /etc/greeting /run/entrypoint", "helloboot")
}

func checkIsolation(t *testing.T, l lab) {
	n := l.node("node1")
	n.sh("touch /etc/made-in-the-lab")
	assert.NoFileExists(t, "/etc/made-in-the-lab")
	assert.Empty(t, n.sh("find /dev -type b"))
	assert.Equal(t, "/proc/sys/net/ipv4/ip_forward", n.sh("find /proc/sys/vm/swappiness /proc/sys/kernel/hostname /proc/sys/net/ipv4/ip_forward -writable"))
	assert.NotEqual(t, n.sh("hostname"), l.node("node2").sh("hostname"))
}

func checkCut(t *testing.T, l lab) {
	n := l.node("node1")
	before := n.bootID()
	n.sh("echo kept >/persist/synced; sync /persist/synced /persist; echo lost >/persist/unsynced")
	l.run("cut", "node1")
	assert.Contains(t, n.try("true").stderr, "node1 is off")
	l.run("boot", "node1", "--entrypoint", "echo other >/run/entrypoint")
	assert.Equal(t, "kept", n.try("cat /persist/synced /persist/unsynced").stdout)
	assert.False(t, n.exists("/etc/made-in-the-lab"))
	assert.NotEqual(t, before, n.bootID())
	n.await("cat /etc/greeting /run/entrypoint", "helloother")
}

func checkReboot(t *testing.T, l lab) {
	n := l.node("node2")
	before := n.bootID()
	n.try("echo kept >/persist/unsynced; reboot")
	n.await("! grep -q "+before+" /proc/sys/kernel/random/boot_id && cat /run/entrypoint", "boot")
	assert.Equal(t, "kept", n.sh("cat /persist/unsynced"))
}

func checkReleases(t *testing.T, l lab) {
	const url = "https://added.example/a/file"
	n := l.node("node1")
	assert.Equal(t, "mine", n.sh("curl -fsS https://github.com/kubevirt/kubevirt/releases/download/v1.6.0/kubevirt-cr.yaml"))
	assert.Error(t, n.try("curl -fsS "+url).err)
	write(t, filepath.Join(l.dir, "releases/added.example/a/file"), "live")
	assert.Equal(t, "live", n.sh("curl -fsS "+url))
	l.run("releases", "off")
	assert.Error(t, n.try("curl -fsS "+url).err)
	l.run("releases", "on")
	assert.Contains(t, l.releaseLog(), url+" served\n")
	assert.Contains(t, l.releaseLog(), url+" off\n")
	assert.Equal(t, "default via 10.77.0.1 dev eth0", n.sh("ip route show default"))
}

func checkClusterTopics(t *testing.T, l lab) {
	const ready = `grep -c '"ClusterIPIsReady":true' ` + statusTopic
	founder, joiner := l.node("node1"), l.node("node2")
	l.run("cluster", "create", "--type", "base", "--tie-breaker", "node2")
	assert.Contains(t, l.try("cluster", "create").stderr, "delete it first")
	founder.await("ls /persist/vault/manifests", "registration.yaml")
	joiner.await(ready, "1")
	assert.False(t, joiner.exists("/persist/vault/manifests/registration.yaml"))
	assert.Contains(t, joiner.sh("cat "+configTopic), `"ClusterType":1,"TieBreakerNodeID":{"UUID":"`+joiner.sh("hostname"))
	joiner.await("curl -sS -w '%{http_code}' http://10.78.0.11:12346/status", "200") // and no body: it has no cluster yet

	first := joiner.sh("cat " + statusTopic)
	joiner.powerCycle()
	joiner.await("cat "+statusTopic, first)

	l.run("cut", "node2")
	l.run("cluster", "delete")
	l.run("boot", "node2")
	for _, n := range []node{founder, joiner} {
		n.await(fmt.Sprintf("[ ! -e %s ] && [ ! -e %s ] && ip -4 -o address show eth1", configTopic, statusTopic), "")
	}
	l.run("cluster", "create")
	joiner.await(ready, "1")
	assert.NotEqual(t, first, joiner.sh("cat "+statusTopic))
}

func checkRefusal(t *testing.T, l lab) {
	const inventory = `find /persist /run /tmp /var/lib /var/log /etc -printf '%p %s %T@\n' | sort; cat /proc/self/mountinfo`
	n := l.node("node1")
	n.await("cat "+statusTopic+" | grep -c 'IsReady\":true'", "1") // pillar has finished writing
	n.sh("rm -r /run/eve.persist_type /run/eve-release /hostfs")
	before := n.sh(inventory)
	r := n.try("timeout 20 noderunner run")
	assert.Equal(t, 1, r.status)
	assert.Contains(t, r.stderr, "EVE")
	assert.Equal(t, before, n.sh(inventory))
}

func TestUp_Interrupted(t *testing.T) {
	l := newLab(t)
	cmd := l.command(t.Context(), "up", "--timeout", patience.String())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	progress, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for lines := bufio.NewScanner(progress); !strings.Contains(lines.Text(), "node1  node-ready"); {
		require.True(t, lines.Scan(), "up ended before k3s was started")
	}
	cgroups := l.cgroups()
	require.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT)) // as Ctrl-C does
	require.EqualError(t, cmd.Wait(), "exit status 1")
	assert.Empty(t, l.leftovers(cgroups))
}

func TestUp_EntrypointFails(t *testing.T) {
	r := newLab(t).try("up", "--entrypoint", "echo no good; exit 3")
	assert.Equal(t, 1, r.status)
	assert.Contains(t, r.stderr, "status 3")
	assert.Contains(t, r.stderr, "no good")
}

func (l lab) cgroups() (dirs []string) {
	l.t.Helper()
	var record struct{ Cgroup []struct{ Dir string } }
	data, err := os.ReadFile(filepath.Join(l.dir, "lab-state/lab.json"))
	require.NoError(l.t, err)
	require.NoError(l.t, json.Unmarshal(data, &record))
	for _, hierarchy := range record.Cgroup {
		dirs = append(dirs, hierarchy.Dir)
	}
	return dirs
}

// leftovers lists whatever of the lab exists on the host.
func (l lab) leftovers(cgroups []string) (found []string) {
	for kind, paths := range map[string][]string{"cgroup": cgroups, "file": {filepath.Join(l.dir, "lab-state")}} {
		for _, path := range paths {
			if _, err := os.Stat(path); err == nil {
				found = append(found, kind+" "+path)
			}
		}
	}
	for kind, pattern := range map[string]string{
		"process": "/proc/[0-9]*/cmdline", "mount": "/proc/[0-9]*/mountinfo", "loop": "/sys/block/loop*/loop/backing_file",
	} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), strings.TrimPrefix(l.dir, os.TempDir())) {
				found = append(found, kind+" "+path)
			}
		}
	}
	return found
}
