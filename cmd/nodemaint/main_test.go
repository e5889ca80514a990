package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/controller"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

const shipped = "deploy/reboot.yaml"

func TestCommands(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	bad := filepath.Join(t.TempDir(), "bad.yaml")
	require.NoError(t, os.WriteFile(bad, []byte("intervals:\n  requeue: soon\n"), 0o600))
	misspelt := filepath.Join(t.TempDir(), "misspelt.yaml")
	require.NoError(t, os.WriteFile(misspelt, []byte(`intervals: {requeue: 1m}
profiles: [{name: loud, operational: {notify: s}}, {name: quiet}]
instances: {notify: [{type: slack, name: s, schedule: {type: periodic},
  config: {hook: "http://127.0.0.1:1", channel: c, message: "{{ if .InMaintenance }}{{ .Node.Spec.ProviderId }}{{ end }}"}}]}`), 0o600))
	for _, c := range []struct {
		args   string
		status int
		output string
	}{
		{"check --config " + shipped, 0, "deploy/reboot.yaml is valid; profiles: [reboot]"},
		{"check --config " + bad, 1, bad + `:2: requeue: "soon" is not a duration`},
		{"check --config " + misspelt, 1, misspelt + ":4: message: .Node.Spec.ProviderId: there is no field ProviderId in {PodCIDR, "},
		{"check --config " + misspelt, 1, "would hold these profiles: [loud]"},
		{"run --config " + misspelt, 1, "no cluster is configured"},
		{"--config " + shipped + " check", 0, "is valid"},
		{"--enable-leader-election --metrics-addr :1 -health-addr=:2 --metrics-timeout=5s --zap-log-level info", 1, "config/maintenance.yaml: no such file"},
		{"--enable-leader-election --enable-esx-maintenance", 2, "--enable-esx-maintenance: nodemaint does not have the ESX controller"},
		{"run --enable-kubernikus-maintenance", 2, "does not have the Kubernikus controller"},
		{"--enable-esx-maintenance=false --kubecontext absent --config " + shipped, 1, `context "absent" does not exist`},
		{"--enable-leader-election chek", 2, `unknown command "chek"`},
		{"check", 1, "config/maintenance.yaml: no such file"},
		{"run --config " + bad, 1, bad + ":2:"},
		{"run --config " + shipped, 1, "no cluster is configured"},
		{"run --lease-duration 1500ms", 2, "whole number of seconds"},
		{"explain n1 --config " + shipped + " --kubeconfig absent", 1, "kubeconfig: stat absent"},
		{"explain", 2, "accepts 1 arg"},
		{"", 2, "a command is needed"},
		{"--version", 0, "nodemaint version"},
		{"completion bash", 0, "bash completion"},
	} {
		var output strings.Builder
		root := newRoot(strings.Fields("nodemaint " + c.args))
		root.SetOut(&output)
		root.SetErr(&output)
		assert.Equal(t, c.status, cmdline.Run(root), c.args)
		assert.Contains(t, output.String(), c.output, c.args)
	}
}

func TestManager_NeedsNoArgument(t *testing.T) {
	var output strings.Builder
	root := newRoot([]string{"/manager"})
	root.SetErr(&output)
	assert.Equal(t, 1, cmdline.Run(root))
	assert.Contains(t, output.String(), "config/maintenance.yaml: no such file")
}

func TestShippedProfile(t *testing.T) {
	config, err := controller.Loader().Load(shipped)
	require.NoError(t, err)
	assert.Empty(t, config.Warnings)
	var entries int
	for _, c := range fsmtest.Exhaust(t, config.Profiles["reboot"].Machine.Table()) {
		if c.To == maintenance.InMaintenance {
			entries++
			assert.Equal(t, "(window && turn && ready && not_alone)=yes entry-done=maintenance-required needed=yes other-profile=idle", c.Facts.String())
		}
	}
	assert.Equal(t, 1, entries)
}
