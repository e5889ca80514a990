//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/cmd/internal/cli"
	"github.com/nodefsm/nodefsm/runner/node"
)

const kubeEnvFlag = "kube-env"

func cloudProfile() profile {
	return profile{
		name: "cloud", machine: cloudTable, storeDir: node.CloudStoreDir, logFile: cloud.LogFile, admit: admitCloud, assemble: newCloud,
		logs:       []string{cloud.LogFile + "*", "/var/log/kubelet.log*", "/var/log/containerd.log*"},
		namespaces: []string{"kube-system"},
		system:     node.CloudSystem(),
	}
}

// admitCloud has no address of a metadata server built in. A host is a cloud node
// only if its owner says where its kube-env is.
func admitCloud(_ actions.FS, flags *pflag.FlagSet) error {
	c, err := cloudOptions(flags)
	switch {
	case err != nil:
	case c.KubeEnv != "":
		_, err = os.Stat(c.KubeEnv)
	case c.MetadataHost == "":
		err = errors.New("not a cloud node: give --kube-env FILE, or set GCE_METADATA_HOST (on GCE, to metadata.google.internal)")
	}
	return err
}

func cloudOptions(flags *pflag.FlagSet) (c node.CloudOptions, err error) {
	c = node.CloudOptions{MetadataHost: os.Getenv("GCE_METADATA_HOST"), Proxy: cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"))}
	if c.KubeEnv, err = flags.GetString(kubeEnvFlag); c.KubeEnv != "" {
		c.KubeEnv, err = filepath.Abs(c.KubeEnv)
	}
	return c, err
}

func newCloud(host actions.Host, opts node.Options, flags *pflag.FlagSet) (*node.Node, error) {
	c, err := cloudOptions(flags)
	if err != nil {
		return nil, err
	}
	return node.NewCloud(host, c, opts)
}

func kubeEnvCommand() *cobra.Command {
	return &cobra.Command{
		Use: "kube-env FILE", Short: "Check a cloud node's kube-env, and show how it is read", Args: cobra.ExactArgs(1),
		Long:    "Check a kube-env before you push it, and show how it is read, less its secrets.\nNothing is changed or downloaded.",
		Example: "  noderunner kube-env worker.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := filepath.Abs(args[0])
			if err != nil {
				return err
			}
			description, err := cloud.Describe(system.NewFS("/"), name)
			if err == nil {
				_, err = fmt.Fprint(cmd.OutOrStdout(), cli.PlainLines(description))
			}
			return err
		},
	}
}
