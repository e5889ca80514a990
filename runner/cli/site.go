//go:build linux

package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

// site is the node that the commands act on.
type site struct {
	// profiles are the kinds that it may be of, the default first.
	profiles []profile
	// copied says that its files are a copy of a node's.
	copied bool
	host   func(system.Config) actions.Host
	// ask sends a command to the node's runner, as [control.Call] does.
	ask func(context.Context, control.Command) (node.Status, error)
}

func thisMachine() site {
	return site{host: system.New, ask: func(ctx context.Context, c control.Command) (node.Status, error) {
		return control.Call[node.Status](ctx, node.Socket, c)
	}}
}

func (s site) files() actions.FS { return s.host(system.Config{}).FS }

func (s site) clock() actions.Clock { return s.host(system.Config{}).Clock }

func addRootFlag(cmd *cobra.Command, root *string) {
	cmd.Flags().StringVar(root, "root", "", "read the copy of a node's files, such as an unpacked bundle, in this `directory`")
	_ = cmd.MarkFlagDirname("root")
}

// at returns the copy of a node in a directory, or with none the site itself.
func (s site) at(root string) (site, error) {
	if root == "" {
		return s, nil
	}
	_, err := os.ReadDir(root)
	return site{
		profiles: s.profiles, copied: true,
		host: func(c system.Config) actions.Host {
			here := s.host(c)
			return actions.Host{FS: system.NewFS(root), Clock: here.Clock, Arch: here.Arch, Changes: here.Changes}
		},
		ask: func(context.Context, control.Command) (node.Status, error) {
			return node.Status{}, control.ErrNotRunning
		},
	}, err
}
