//go:build linux

// Command plain-k3s runs a standalone k3s in its usual places. It installs the release
// that /etc/nodefsm/k3s-version names, tries each change to that file and to
// /etc/nodefsm/k3s.yaml, and goes back if k3s does not work with it.
package main

import (
	"os"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kubeclient"
	"github.com/nodefsm/nodefsm/actions/sqlite"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// owner names the Node after the host, and reads the chosen release from a file.
type owner struct{ fs actions.FS }

func (o owner) NodeName() string {
	name, _ := files.Text(o.fs, "/proc/sys/kernel/hostname") // without one, k3s says what is wrong
	return strings.ToLower(name)
}

func (o owner) ChosenRelease() (actions.K3sVersion, error) {
	tag, err := files.Text(o.fs, k3s.UsualLayout().VersionFile)
	return actions.K3sVersion(tag), err
}

func open(env node.Env[actions.Memory]) (node.Parts[*k3s.Steps, actions.Memory], error) {
	steps := k3s.New(k3s.Config{
		Host: env.Host, Recall: env.Store, Log: env.Log, Layout: k3s.UsualLayout(), Owner: owner{env.FS},
		Source: k3s.Source{Fetcher: fetch.Fetcher{Sources: env.Settings.Sources}}, Window: env.Settings.UpdateWindow,
	})
	return node.K3sParts(env, steps, steps), nil
}

func profile() node.Profile[*k3s.Steps, actions.Memory] {
	layout := k3s.UsualLayout()
	flows := k3sflow.Flows[*k3s.Steps]{VersionFile: layout.VersionFile, Binary: layout.Binary}
	return node.Profile[*k3s.Steps, actions.Memory]{
		About: node.About{
			Name:   "plain-k3s",
			System: system.Config{Kubeconfig: actions.KubeconfigFile, Kubernetes: kubeclient.New(actions.KubeconfigFile), SQLite: sqlite.Files{}},
		},
		Declare: func() *fsm.Builder[*k3s.Steps] { return flows.Declare("plain-k3s") },
		Open:    open,
	}
}

func main() { os.Exit(cli.Main(profile())) }
