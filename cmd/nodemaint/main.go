// Command nodemaint takes a cluster's nodes through maintenance, a few at a time.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/controller"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/drain"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func main() { os.Exit(cmdline.Run(newRoot(os.Args))) }

// newRoot returns the command for a command line, which starts with the program.
func newRoot(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "nodemaint",
		Short: "Take a cluster's nodes through maintenance, a few at a time",
		Long: `nodemaint moves each node through operational, maintenance-required and
in-maintenance, as the profiles in its config file say. The file, and what it
keeps on a Node, are those of sapcc/maintenance-controller.`,
		Example: `  nodemaint check --config maintenance.yaml
  nodemaint run --config maintenance.yaml
  nodemaint explain worker-3 --config maintenance.yaml`,
		Version: cmdline.Version(),
		Args:    cobra.NoArgs,
	}
	actAsManager(root, filepath.Base(args[0]))
	root.SetArgs(withTwoDashes(args[1:]))
	root.AddCommand(runCommand(), checkCommand(), explainCommand())
	return root
}

func configFlag(cmd *cobra.Command) *string {
	file := cmd.Flags().String("config", "config/maintenance.yaml", "the config `FILE`")
	cobra.CheckErr(cmd.MarkFlagFilename("config", "yaml", "yml"))
	return file
}

// kubeconfigFlags returns the cluster that kubectl would use, or in a pod its own.
func kubeconfigFlags(cmd *cobra.Command) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	cmd.Flags().StringVar(&rules.ExplicitPath, "kubeconfig", "", "the kubeconfig `FILE` (default: as for kubectl, or the pod's service account)")
	overrides := &clientcmd.ConfigOverrides{}
	cmd.Flags().StringVar(&overrides.CurrentContext, "kubecontext", os.Getenv("KUBECONTEXT"), "the `CONTEXT` in the kubeconfig (default: $KUBECONTEXT, or the current one)")
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

func connect(kubeconfig clientcmd.ClientConfig) (kubernetes.Interface, error) {
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is configured: give --kubeconfig, or set $%s", clientcmd.RecommendedConfigPathEnvVar)
	} else if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config.ContentType = runtime.ContentTypeProtobuf
	config.QPS = -1 // passes make one request at a time
	config.Wrap(drain.WithoutRetries)
	return kubernetes.NewForConfig(config)
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate a config file",
		Long: `Check reports every mistake in a config file, with its line. It needs no cluster,
but does need the environment variables that the file refers to.`,
		Example: "  CHAT_HOOK=https://example.com nodemaint check --config maintenance.yaml",
		Args:    cobra.NoArgs,
	}
	file := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := controller.Loader().Load(*file)
		if err != nil {
			cmd.PrintErrln(err) // each line starts with the file, as editors expect
			return cmdline.ExitError{Status: 1}
		}
		for _, warning := range config.Warnings {
			cmd.PrintErrln(warning, "(warning)")
		}
		if len(config.Faults) > 0 {
			for _, fault := range config.Faults {
				cmd.PrintErrln(fault)
			}
			held := slices.DeleteFunc(config.Names(), func(name string) bool { return config.Profiles[name].Held == "" })
			return fmt.Errorf("%s has instances that cannot be used; a controller would hold these profiles: %v", *file, held)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid; profiles: %v\n", *file, config.Names())
		return err
	}
	return cmd
}

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain NODE",
		Short: "Show each check's value on a node, and what blocks its next transition",
		Long:  "Explain evaluates a node's checks as the controller would. It changes nothing.",
		Example: `  nodemaint explain worker-3 --config maintenance.yaml
  kubectl -n nodemaint exec deploy/nodemaint -- /nodemaint explain worker-3`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	file, kubeconfig := configFlag(cmd), kubeconfigFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		config, err := controller.Loader().Load(*file)
		if err != nil {
			return err
		}
		client, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
		defer cancel()
		return controller.Explain(ctx, cmd.OutOrStdout(), client, config, args[0])
	}
	return cmd
}
