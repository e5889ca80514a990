//go:build linux

package cli

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/cli/internal/config"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	typo        = "mirrors: [https://mirror.example]\nevent: false\n"
	typoMessage = `/etc/nodefsm/config.yaml:2: unknown key "event"`
)

// countingNetwork notes what is asked of other hosts.
type countingNetwork struct {
	actions.Network
	urls *[]string
}

func (n countingNetwork) Fetch(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	if r.Socket == "" {
		*n.urls = append(*n.urls, r.URL)
	}
	return n.Network.Fetch(ctx, r)
}

func (r *rig) noteDownloads() *[]string {
	n := countingNetwork{r.host.Network, new([]string)}
	r.host.Network = n
	return n.urls
}

func TestTypoInTheConfiguration_AnInstalledNodeRunsAndChangesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.register()
		downloads := r.noteDownloads()
		r.write(config.DefaultFile, typo, actions.K3sVersionTopic, `{"K3sVersion":"v1.34.3+k3s1"}`, override, "debug: true\n")
		r.touch("/var/lib/k3s/staged/v1.34.3+k3s1/k3s", "/run/reboot-required")
		r.wantCluster(`"aClusterToken"`)
		r.start()
		r.pass(time.Hour)

		status := decode[look](t, r.ok("noderunner status --json"))
		assert.True(t, status.Ready)
		assert.Equal(t, node.Running, status.State)
		assert.Zero(t, r.daemons["k3s"].terminations)
		assert.Empty(t, *downloads)
		assert.False(t, files.Present(r.host.FS, "/persist/kubelog/initial_k3s_version"), "pillar would refuse any version below a guess")
		assert.NotContains(t, status.Chores, "components")
		assert.True(t, status.Chores["kubeconfigs"].Ran)
		events, err := r.api.List(r.ctx, actions.Query{Kind: "v1/Event"})
		require.NoError(t, err)
		assert.Empty(t, events, "the file may have forbidden them")

		assert.Contains(t, status.WaitingFor, typoMessage)
		assert.Contains(t, status.Problems[0].Message, "line 2: unknown key")
		assert.Contains(t, r.ok("noderunner history"), typoMessage)
		assert.Contains(t, r.log.String(), typoMessage)
		assert.Contains(t, r.lastLine().Msg, typoMessage)
		assert.Contains(t, r.run("noderunner doctor").out, typoMessage)
		_, texts := r.unpack()
		assert.Contains(t, texts["reports/status.txt"], typoMessage)
		assert.Equal(t, 1, r.run("noderunner config").status)
	})
}

func TestTypoInTheConfiguration_ABlankNodeWaitsUntilItIsCorrected(t *testing.T) {
	withRig(t, func(r *rig) {
		downloads := r.noteDownloads()
		r.remove("/var/lib", savedDir)
		r.write(config.DefaultFile, typo)
		r.start()
		r.pass(time.Hour)
		assert.Contains(t, r.ok("noderunner status"), "k3s-install: waiting for a usable configuration: "+typoMessage)

		r.write(config.DefaultFile, "") // as an editor does, before it writes
		r.pass(900 * time.Millisecond)
		r.write(config.DefaultFile, "\n"+typo)
		r.pass(5 * time.Second)
		assert.Contains(t, r.ok("noderunner status"), "config.yaml:3: ")
		assert.Empty(t, *downloads)

		r.write(config.DefaultFile, "mirrors: [https://mirror.example]\nevents: false\n")
		r.pass(5 * time.Second)
		assert.NotContains(t, r.ok("noderunner status"), "config.yaml")
		require.NotEmpty(t, *downloads)
		assert.Contains(t, (*downloads)[0], "https://mirror.example/")
	})
}

func TestTypoInTheConfiguration_AStepThatKeepsK3sDownIsFinished(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.write(override, "debug: true\n")
		r.ok("noderunner wait --for stage-override")
		r.stop()
		r.write(config.DefaultFile, typo)
		r.start()
		status := decode[look](t, r.ok("noderunner status --json"))
		assert.NotZero(t, status.Services["k3s"].PID)
		assert.Regexp(t, `k3s +healthy`, r.ok("noderunner status"))
		assert.Contains(t, r.ok("noderunner history"), "held in verify-override")
	})
}

// cloudInstance is a cloud node whose kube-env is loaded, and whose disks never mount.
type cloudInstance struct {
	actions.CloudObserver
	actions.CloudSettings
	actions.CloudHost
	proven bool
}

func (c cloudInstance) Observe() actions.CloudObservation {
	return actions.CloudObservation{Loaded: true, Proven: c.proven, Offered: true, Staged: true}
}
func (cloudInstance) AwaitNetwork(context.Context) error { return nil }
func (cloudInstance) LoadKubeEnv(context.Context) error  { return nil }
func (cloudInstance) MountDisks(context.Context) error   { return errors.New("it has tried") }

func TestTypoInTheConfiguration_ACloudNodeComesUpOnlyIfItHasBefore(t *testing.T) {
	for proven, want := range map[bool]string{true: "disks: waiting to try again: it has tried", false: "disks: waiting for a usable configuration: " + typoMessage} {
		withRig(t, func(r *rig) {
			r.write(config.DefaultFile, typo)
			p := node.Cloud(node.CloudOptions{KubeEnv: "/kube-env"}).With(node.Extension[actions.Cloud]{Replace: func(steps *actions.Cloud) {
				c := cloudInstance{steps.CloudObserver, steps.CloudSettings, steps.CloudHost, proven}
				steps.CloudObserver, steps.CloudSettings, steps.CloudHost = c, c, c
			}})
			d, err := newDaemon(r.site(), profile{p.Kind()}, configFlags{profile: "cloud"}, node.Options{}, outputs{controller: io.Discard})
			require.NoError(t, err)
			r.daemon = d
			r.clock.Go(func() { d.run(r.ctx) })
			r.pass(time.Minute)
			assert.Contains(t, r.ok("noderunner status"), want)
		})
	}
}
