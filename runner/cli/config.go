//go:build linux

package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/afero"
	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/cli/internal/config"
)

// configFlags is what the flags --profile and --config say. The zero value is the
// host's own profile with its default file.
type configFlags struct{ profile, file string }

// addProfileFlag is for the run command, which never guesses.
func (c *configFlags) addProfileFlag(s site, cmd *cobra.Command) {
	c.profileFlag(s, cmd, s.profiles[0].Name, "the kind of node")
}

// addProfileHint is for a command that otherwise tells the profile by the machine.
func (c *configFlags) addProfileHint(s site, cmd *cobra.Command) {
	c.profileFlag(s, cmd, "", "the kind of node, for a machine that has never run")
}

func (c *configFlags) profileFlag(s site, cmd *cobra.Command, value, usage string) {
	names := s.profileNames()
	cmd.Flags().StringVar(&c.profile, "profile", value, usage+": "+strings.Join(names, " or "))
	_ = cmd.RegisterFlagCompletionFunc("profile", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

func (c *configFlags) addConfigFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.file, "config", "", "the configuration `file` (default "+config.DefaultFile+", if it exists)")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml")
}

func (s site) profileNames() (names []string) {
	for _, p := range s.profiles {
		names = append(names, p.Name)
	}
	return names
}

func (c configFlags) findProfile(s site) (profile, error) {
	if c.profile == "" {
		if p, named := s.profileIn(c); named && c.file != "" {
			return p, nil
		}
		return s.likelyProfile(), nil
	}
	i := slices.IndexFunc(s.profiles, func(p profile) bool { return p.Name == c.profile })
	if i < 0 {
		return profile{}, cmdline.UsageErrorf("unknown profile %q: want %s", c.profile, strings.Join(s.profileNames(), " or "))
	}
	return s.profiles[i], nil
}

func (c configFlags) name() string { return cmp.Or(c.file, config.DefaultFile) }

// place is the node's root for the default file, and for a named one where the user stands.
func (c configFlags) place(root actions.FS) afero.Fs {
	if c.file != "" {
		return afero.NewOsFs()
	}
	return root
}

// profileIn returns the profile that a configuration file names.
func (s site) profileIn(c configFlags) (p profile, named bool) {
	place := c.place(s.files())
	if info, err := place.Stat(c.name()); err != nil || !info.Mode().IsRegular() { // a pipe can be read only once
		return p, false
	}
	f, err := place.Open(c.name())
	if err != nil {
		return p, false
	}
	defer f.Close()
	if i := slices.Index(s.profileNames(), config.ProfileOf(f)); i >= 0 {
		return s.profiles[i], true
	}
	return p, false
}

// load returns the profile and its configuration.
func (c configFlags) load(s site) (profile, config.Config, error) {
	p, err := c.findProfile(s)
	if err != nil {
		return p, config.Config{}, err
	}
	f, err := c.place(s.files()).Open(c.name())
	if c.file == "" && errors.Is(err, fs.ErrNotExist) && !p.FileIsWish {
		return p, config.Default(p.About), nil
	} else if err != nil {
		return p, config.Config{}, err
	}
	defer f.Close()
	cfg, err := config.Read(c.name(), f, p.Kind)
	return p, cfg, err
}

func configCommand(s site) *cobra.Command {
	var chosen configFlags
	cmd := &cobra.Command{
		Use: "config", Short: "Check the configuration, and print it with its defaults", Args: cobra.NoArgs,
		Long: `Print the configuration that a runner started now would use, with every default
filled in. The output is itself a valid configuration file.`,
		Example: `  noderunner config
  noderunner config --config new.yaml >/dev/null && echo valid`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, cfg, err := chosen.load(s)
			if err != nil {
				return err
			}
			return cfg.WithDeadlines(p.machine()).Write(cmd.OutOrStdout())
		},
	}
	chosen.addProfileHint(s, cmd)
	chosen.addConfigFlag(cmd)
	return cmd
}
