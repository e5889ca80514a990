//go:build linux

package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/node"
)

// profile is a kind of node whose machine has been checked.
type profile struct{ *node.Kind }

// machine returns the main machine, as declared.
func (p profile) machine() *fsm.Table {
	table, _ := p.Table() // no command runs on one that has a flaw
	return table
}

func (p profile) rival(fsys actions.FS) string {
	if p.Rival == nil {
		return ""
	}
	return p.Rival(fsys)
}

func (p profile) hasRun(fsys actions.FS) bool {
	return files.Present(fsys, filepath.Join(p.StoreDir, runner.JournalFile)) || files.Present(fsys, filepath.Join(p.StoreDir, runner.StateFile))
}

// admit refuses a host that no runner may be started on. A node whose file is its wish must be
// named there once. Later, no mistake in that file keeps it down.
func (s site) admit(p profile, chosen configFlags, opts node.Options) error {
	if p.FileIsWish && !p.hasRun(s.files()) {
		if named, _ := s.profileIn(chosen); named != p {
			return fmt.Errorf(`not a %s node: %s does not say "profile: %[1]s"`, p.Name, chosen.name())
		}
	}
	if p.Admit == nil {
		return nil
	}
	return p.Admit(s.files(), opts)
}

// checkProfiles fails if a profile's declaration has a flaw.
func (s site) checkProfiles() error {
	for _, p := range s.profiles {
		if _, err := p.Table(); err != nil {
			return fmt.Errorf("profile %s: %w", p.Name, err)
		}
	}
	return nil
}

var errNoNode = errors.New("no runner is running, and none has left a store here")

// profile tells the kind of node by its host, or else by where its store is, or else by its configuration.
func (s site) profile() (profile, error) {
	for _, p := range s.profiles {
		if p.Recognize != nil && p.Recognize(s.files()) == nil {
			return p, nil
		}
	}
	for _, p := range s.profiles {
		if p.hasRun(s.files()) {
			return p, nil
		}
	}
	if p, named := s.profileIn(configFlags{}); named {
		return p, nil
	}
	return profile{}, errNoNode
}

// likelyProfile is [site.profile], or the default one on a host that is no node yet.
func (s site) likelyProfile() profile {
	if p, err := s.profile(); err == nil {
		return p
	}
	return s.profiles[0]
}

// machineNamed returns a profile's main machine, or nil.
func (s site) machineNamed(name string) *fsm.Table {
	for _, p := range s.profiles {
		if p.machine().Name() == name {
			return p.machine()
		}
	}
	return nil
}

func (s site) offline(p profile, opts node.Options) *node.Offline {
	opts.Copy = s.copied
	return p.Offline(s.host(p.System), opts)
}

func (s site) addFileFlags(cmd *cobra.Command) {
	for _, p := range s.profiles {
		for _, file := range p.Files {
			cmd.Flags().String(file.Name, "", file.Usage)
		}
	}
}

// inputFiles returns the absolute paths that the flags give for a profile's own files.
func (s site) inputFiles(p profile, flags *pflag.FlagSet) (paths map[string]string, err error) {
	paths = map[string]string{}
	for _, owner := range s.profiles {
		for _, file := range owner.Files {
			if !flags.Changed(file.Name) {
				continue
			}
			if owner != p {
				return nil, cmdline.UsageErrorf("--%s needs --profile %s", file.Name, owner.Name)
			}
			if paths[file.Name], err = filepath.Abs(flags.Lookup(file.Name).Value.String()); err != nil {
				return nil, err
			}
		}
	}
	return paths, nil
}

// fileCommands returns a command for each of the profiles' own files.
func (s site) fileCommands() (commands []*cobra.Command) {
	for _, p := range s.profiles {
		for _, file := range p.Files {
			if file.Describe == nil {
				continue
			}
			commands = append(commands, &cobra.Command{
				Use: file.Name + " FILE...", Short: fmt.Sprintf("Check a %s node's %s, and show how it is read", p.Name, file.Name), Args: cobra.MinimumNArgs(1),
				Long:    fmt.Sprintf("Check a %s before you use it, and show how it is read, less its secrets.\nNothing is changed or downloaded.", file.Name),
				Example: "  noderunner " + file.Name + " worker.yaml",
				RunE: func(cmd *cobra.Command, args []string) (err error) {
					for i, name := range args {
						if args[i], err = filepath.Abs(name); err != nil {
							return err
						}
					}
					description, err := file.Describe(system.NewFS("/"), args...)
					if err == nil {
						_, err = fmt.Fprint(cmd.OutOrStdout(), cmdline.PlainLines(description))
					}
					return err
				},
			})
		}
	}
	return commands
}
