// Command mkignition prints the Ignition config for an RKE2 node's first boot.
package main

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions/ignition"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	// Followed by a value, the flag is RKE2's version.
	if slices.Equal(args, []string{"--version"}) {
		fmt.Fprintln(stdout, "mkignition version", cmdline.Version())
		return 0
	}
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetIn(stdin)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	return cmdline.Run(cmd)
}

type options struct{ role, version, config, certs, os string }

func newCommand() *cobra.Command {
	var o options
	roles := []string{string(ignition.Init), string(ignition.Server), string(ignition.Worker)}
	systems := []string{string(ignition.SUSEMicro), string(ignition.OtherOS)}
	cmd := &cobra.Command{
		Use:   "mkignition --role ROLE --version VERSION --rke2-config FILE RKE2CONFIG.yaml",
		Short: "Print the Ignition config for an RKE2 node's first boot",
		Long: `Print the Ignition config (spec 3.3.0) for an RKE2 node's first boot.

RKE2CONFIG.yaml is a Cluster API RKE2Config; "-" reads it from standard input.
The output holds the cluster's token and keys. Warnings go to standard error.`,
		Example: `  mkignition --role worker --version v1.34.1+rke2r1 --rke2-config config.yaml worker.yaml > worker.ign
  mkignition --role init --version v1.34.1+rke2r1 --rke2-config config.yaml --certs tls/ server.yaml
  mkignition completion bash`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !slices.Contains(roles, o.role) {
				return cmdline.UsageErrorf("--role is %q; it must be init, server or worker", o.role)
			}
			if o.os != "" && !slices.Contains(systems, o.os) {
				return cmdline.UsageErrorf("--os is %q; it must be suse-micro or other", o.os)
			}
			return o.generate(cmd, args[0])
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.role, "role", "", "init (the first server), server or worker")
	flags.StringVar(&o.version, "version", "", "the RKE2 `release` to install; on its own, print mkignition's version")
	flags.StringVar(&o.config, "rke2-config", "", "RKE2's own config `file`")
	flags.StringVar(&o.certs, "certs", "", "`directory` of certificate authorities, for the init role")
	flags.StringVar(&o.os, "os", "", "suse-micro, whose /opt has to be mounted, or other (default: suse-micro, unless the Butane variant is flatcar)")
	// These fail only for a flag that does not exist.
	for _, name := range []string{"role", "version", "rke2-config"} {
		_ = cmd.MarkFlagRequired(name)
	}
	_ = cmd.MarkFlagDirname("certs")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("os", cobra.FixedCompletions(systems, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o options) generate(cmd *cobra.Command, manifestPath string) error {
	node := ignition.Node{Role: ignition.Role(o.role), Version: o.version, OS: ignition.OS(o.os)}
	if o.certs != "" {
		node.Authorities = os.DirFS(o.certs)
	}
	manifest, err := read(manifestPath, cmd.InOrStdin())
	if err != nil {
		return err
	}
	if node.Config, err = read(o.config, cmd.InOrStdin()); err != nil {
		return err
	}
	var ignored []string
	if node.Spec, ignored, err = ignition.ParseSpec(manifest); err != nil {
		return fmt.Errorf("%s: %w", manifestPath, err)
	}
	config, warnings, err := ignition.Generate(node)
	if err != nil {
		return fmt.Errorf("%s with %s: %w", manifestPath, o.config, err)
	}
	for _, warning := range append(ignored, warnings...) {
		cmd.PrintErrln("mkignition: warning:", warning)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", config)
	return err
}

// read stops just past the size limit, which the parsers then report.
func read(name string, stdin io.Reader) ([]byte, error) {
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		stdin = f
	}
	return io.ReadAll(io.LimitReader(stdin, ignition.MaxInput+1))
}
