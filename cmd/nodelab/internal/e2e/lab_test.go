//go:build lab

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	binary = "../../../../bin/nodelab"
	// patience bounds any one wait. It is generous: these are not speed tests.
	patience = 6 * time.Minute
)

// lab drives one lab through the nodelab command, failing t when that fails.
type lab struct {
	t   *testing.T
	dir string
}

// newLab returns a lab that is not up yet, and is taken down after the test.
func newLab(t *testing.T) lab {
	t.Helper()
	require.Zero(t, os.Geteuid(), "the lab tests need root")
	require.FileExists(t, binary, "run `make build`")
	l := lab{t, t.TempDir()}
	t.Cleanup(func() {
		if t.Failed() {
			l.logEvidence()
		}
		assert.NoError(t, l.try("down").err)
	})
	return l
}

func up(t *testing.T, flags ...string) lab {
	t.Helper()
	l := newLab(t)
	t.Log(l.run(append([]string{"up", "--timeout", patience.String()}, flags...)...))
	return l
}

// step runs a subtest on the same lab. Later steps build on it, so its failure
// ends the test.
func (l lab) step(name string, check func(*testing.T, lab)) {
	l.t.Helper()
	if !l.t.Run(name, func(t *testing.T) { check(t, lab{t, l.dir}) }) {
		l.t.FailNow()
	}
}

func (l lab) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(os.Environ(), "NODELAB_DIR="+l.dir)
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

type result struct {
	stdout, stderr string
	status         int
	err            error
}

func (l lab) try(args ...string) result { return l.feed("", args...) }

func (l lab) feed(stdin string, args ...string) result {
	ctx, cancel := context.WithTimeout(context.Background(), patience+time.Minute)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := l.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("nodelab %s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return result{strings.TrimSpace(stdout.String()), stderr.String(), cmd.ProcessState.ExitCode(), err}
}

func (l lab) run(args ...string) string {
	l.t.Helper()
	r := l.try(args...)
	require.NoError(l.t, r.err)
	return r.stdout
}

// eventually repeats check until it returns nil.
func (l lab) eventually(check func() error) {
	l.t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			require.NoError(l.t, err, "still, after %s", patience)
		}
		time.Sleep(time.Second)
	}
}

func (l lab) releaseLog() string {
	l.t.Helper()
	requests, err := os.ReadFile(filepath.Join(l.dir, "lab-state/releases.log"))
	require.NoError(l.t, err)
	return string(requests)
}

func (l lab) logEvidence() {
	consoles, _ := filepath.Glob(filepath.Join(l.dir, "lab-state/node*/console.log"))
	for _, console := range consoles {
		name := filepath.Base(filepath.Dir(console))
		text, _ := os.ReadFile(console)
		inside := l.node(name).try(`noderunner status; noderunner history | tail -n 40; kubectl --request-timeout=5s get nodes,pods -A -o wide
			tail -n 40 /persist/kubelog/k3s-install.log /persist/kubelog/k3s.log /var/log/noderunner.log /var/log/k3s/k3s.log | cut -c -600`)
		l.t.Logf("%s:\n%s\n%s\n%s", name, text[max(0, len(text)-3000):], inside.stdout, inside.stderr)
	}
}

// node runs shell commands in one node of a lab.
type node struct {
	lab
	name string
}

func (l lab) node(name string) node { return node{l, name} }

func (n node) try(script string) result { return n.lab.try("exec", n.name, "--", "sh", "-c", script) }

func (n node) sh(script string) string {
	n.t.Helper()
	return n.run("exec", n.name, "--", "sh", "-ec", script)
}

// with runs a script that has input and arguments.
func (n node) with(stdin, script string, args ...string) result {
	return n.feed(stdin, append([]string{"exec", n.name, "--", "sh", "-ec", script, "sh"}, args...)...)
}

// await waits until script succeeds and prints want.
func (n node) await(script, want string) {
	n.t.Helper()
	n.eventually(func() error {
		r := n.try(script)
		if r.err == nil && r.stdout != want {
			return fmt.Errorf("%s: `%s` prints %q, want %q", n.name, script, r.stdout, want)
		}
		return r.err
	})
}

func (n node) exists(path string) bool {
	n.t.Helper()
	return n.sh("if [ -e "+path+" ]; then echo yes; fi") != ""
}

func (n node) bootID() string {
	n.t.Helper()
	return n.sh("cat /proc/sys/kernel/random/boot_id")
}

func (n node) powerCycle() {
	n.t.Helper()
	n.run("cut", n.name)
	n.run("boot", n.name)
}

// status is the output of `noderunner status --json`.
type status struct {
	State, Mode, WaitingFor, LastError string
	Services                           map[string]struct {
		State string
		PID   int
	}
	Ready    bool
	Degraded []string
	Chores   map[string]struct{ LastError string }
	Problems []struct{ Path, Message string }
}

func (s status) runningAs(mode string) bool {
	return s.State == "running" && s.Mode == mode && s.Services["k3s"].State == "healthy"
}

func (s status) says(words string) bool {
	return strings.Contains(strings.Join(s.Degraded, "\n"), words)
}

func (n node) status() (status, error) {
	var s status
	r := n.lab.try("exec", n.name, "--", "noderunner", "status", "--json")
	return s, errors.Join(r.err, json.Unmarshal([]byte(r.stdout), &s))
}

func (n node) awaitStatus(wanted func(status) bool) (s status) {
	n.t.Helper()
	n.eventually(func() (err error) {
		if s, err = n.status(); err == nil && !wanted(s) {
			return fmt.Errorf("%s is not where it should be: %+v", n.name, s)
		}
		return err
	})
	return s
}

func (n node) awaitState(state string) status {
	n.t.Helper()
	return n.awaitStatus(func(s status) bool { return s.State == state })
}

// awaitRunning also waits for the Node to be Ready in this boot: the condition
// alone can be left over from the last.
func (n node) awaitRunning(mode string) status {
	n.t.Helper()
	s := n.awaitStatus(func(s status) bool { return s.runningAs(mode) })
	n.await(`kubectl get node `+n.name+` -o jsonpath='{.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}'`, n.bootID()+" True")
	return s
}

// runPod starts a pod that serves its own name on TCP port 8080.
func (n node) runPod(name string) {
	n.t.Helper()
	n.await("kubectl get serviceaccount default -o name", "serviceaccount/default")
	n.sh(fmt.Sprintf(`kubectl run %[1]s --image longhornio/longhorn-manager:v1.9.1 \
		--overrides '{"spec": {"nodeName": "%[2]s", "terminationGracePeriodSeconds": 1}}' \
		--command -- sh -c 'while :; do echo %[1]s | nc -l -p 8080; done'`, name, n.name))
	n.awaitPod(name)
}

// awaitPod waits until the pod answers this node.
func (n node) awaitPod(name string) {
	n.t.Helper()
	n.await(`ip=$(kubectl get pod `+name+` -o jsonpath='{.status.podIP}') && [ -n "$ip" ] && busybox nc -w 2 "$ip" 8080`, name)
}
