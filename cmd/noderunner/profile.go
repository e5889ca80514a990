//go:build linux

package main

import (
	"fmt"
	"path"
	"sync"

	"github.com/spf13/pflag"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/cmd/internal/cli"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
	cloudstates "github.com/nodefsm/nodefsm/states/cloud"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// profile is all that the commands need to know of a kind of node.
type profile struct {
	name string
	// machine returns the main machine, as declared.
	machine func() *fsm.Table
	// storeDir holds the record and the journal.
	storeDir string
	logFile  string
	// logs are the patterns of the logs that go into a bundle.
	logs []string
	// namespaces are those of the add-ons, whose objects go into a bundle.
	namespaces []string
	// system says where the host's edges lead.
	system system.Config
	// admit refuses a host that no runner should start on. Like assemble, it gets the
	// flags of the run command, among which are the profile's own.
	admit    func(actions.FS, *pflag.FlagSet) error
	assemble func(actions.Host, node.Options, *pflag.FlagSet) (*node.Node, error)
}

// Checking a machine takes milliseconds, which a command spends once or not at all.
//
//nolint:gochecknoglobals // they never change
var (
	lifecycleTable = sync.OnceValue(func() *fsm.Table { return lifecycle.Machine().Table })
	cloudTable     = sync.OnceValue(func() *fsm.Table { return cloudstates.Machine().Table })
)

// profiles lists the kinds of node, the default first.
func profiles() []profile { return []profile{eveProfile(), cloudProfile()} }

func eveProfile() profile {
	return profile{
		name: "eve", machine: lifecycleTable, storeDir: node.EVEStoreDir, logFile: eve.LogFile,
		logs:       []string{path.Dir(eve.LogFile) + "/*"},
		namespaces: []string{"kube-system", "kubevirt", "cdi", "longhorn-system"},
		system:     node.EVESystem(),
		admit:      admitEVE,
		assemble: func(host actions.Host, opts node.Options, _ *pflag.FlagSet) (*node.Node, error) {
			return node.NewEVE(host, opts)
		},
	}
}

func admitEVE(fsys actions.FS, flags *pflag.FlagSet) error {
	if flags.Changed(kubeEnvFlag) {
		return cli.UsageErrorf("--%s needs --profile cloud", kubeEnvFlag)
	}
	if err := eve.Check(fsys); err != nil {
		return err
	}
	if rival := eve.Rival(fsys); rival != "" {
		return fmt.Errorf(`%s runs this node, and a runner would undo its work; "noderunner plan" and "noderunner doctor" are safe beside it`, rival)
	}
	return nil
}

func (p profile) isEVE() bool { return p.name == eveProfile().name }

// storedMode is the mode that a runner would start in.
func (p profile) storedMode(fsys actions.FS) lifecycle.Mode {
	if !p.isEVE() {
		return lifecycle.Cluster
	}
	record, _ := runner.ReadRecord[actions.Memory](fsys, p.storeDir) // status shows its flaws
	return lifecycle.Situation{Memory: record.Payload}.Mode()
}
