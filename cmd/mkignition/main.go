// Command mkignition prints the Ignition config for an RKE2 node's first boot.
package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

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

type options struct{ name, role, version, config, certs, filesDir, os string }

func newCommand() *cobra.Command {
	var o options
	roles := []string{string(ignition.Init), string(ignition.Server), string(ignition.Worker)}
	systems := []string{string(ignition.SUSEMicro), string(ignition.OtherOS)}
	cmd := &cobra.Command{
		Use:   "mkignition [flags] MANIFEST...",
		Short: "Print the Ignition config for an RKE2 node's first boot",
		Long: `Print the Ignition config (spec 3.3.0) for an RKE2 node's first boot.

The manifests hold an RKE2Config, RKE2ConfigTemplate, RKE2ControlPlane or
RKE2ControlPlaneTemplate, and the Secrets and ConfigMaps that it refers to.
"-" reads one from standard input.
The output holds the cluster's token and keys. Warnings go to standard error.`,
		Example: `  mkignition --name site-control-plane --rke2-config token.yaml cluster.yaml > first.ign
  mkignition --role server --rke2-config token.yaml cluster.yaml secrets.yaml > second.ign
  mkignition --role worker --version v1.34.1+rke2r1 --rke2-config config.yaml worker.yaml > worker.ign
  mkignition completion bash`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.role != "" && !slices.Contains(roles, o.role) {
				return cmdline.UsageErrorf("--role is %q; it must be init, server or worker", o.role)
			}
			if o.os != "" && !slices.Contains(systems, o.os) {
				return cmdline.UsageErrorf("--os is %q; it must be suse-micro or other", o.os)
			}
			return o.generate(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.name, "name", "", "the resource to use, if the manifests have several")
	flags.StringVar(&o.role, "role", "", "init (the first server), server or worker (default: as the resource's kind says)")
	flags.StringVar(&o.version, "version", "", "the RKE2 `release` to install (default: the manifests'); on its own, print mkignition's version")
	flags.StringVar(&o.config, "rke2-config", "", "an RKE2 config `file` with what the manifests do not say, such as the token")
	flags.StringVarP(&o.filesDir, "files-dir", "d", "", "the `directory` that Butane's local and trees read from")
	flags.StringVar(&o.certs, "certs", "", "`directory` of certificate authorities, for the init role")
	flags.StringVar(&o.os, "os", "", "suse-micro, whose /opt has to be mounted, or other (default: suse-micro, unless the Butane variant is flatcar)")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagDirname("files-dir")
	_ = cmd.MarkFlagDirname("certs")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("os", cobra.FixedCompletions(systems, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o options) generate(cmd *cobra.Command, paths []string) (err error) {
	node := ignition.Node{Role: ignition.Role(o.role), Version: o.version, FilesDir: o.filesDir, OS: ignition.OS(o.os)}
	if o.certs != "" {
		node.Authorities = os.DirFS(o.certs)
	}
	manifests := make([]ignition.Manifest, len(paths))
	for i, path := range paths {
		manifests[i].Name = path
		if manifests[i].Text, err = read(path, cmd.InOrStdin()); err != nil {
			return err
		}
	}
	inputs := strings.Join(paths, ", ")
	if cmd.Flags().Changed("rke2-config") {
		inputs += " with " + o.config
		if node.Config, err = read(o.config, cmd.InOrStdin()); err != nil {
			return err
		}
	}
	var ignored []string
	if node.Spec, ignored, err = ignition.Select(ignition.Choice{Name: o.name, Role: node.Role}, manifests...); err != nil {
		return err
	}
	config, warnings, err := ignition.Generate(node)
	if err != nil {
		return fmt.Errorf("%s: %w", inputs, err)
	}
	for _, warning := range append(ignored, warnings...) {
		cmd.PrintErrln("mkignition: warning:", cmdline.Plain(warning))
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
