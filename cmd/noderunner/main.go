//go:build linux

// Command noderunner brings a Kubernetes node up and keeps it so, and tells an
// operator where it stands.
package main

import (
	"encoding/json"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/cmd/internal/cli"
)

// runDir holds what one boot remembers: the lock, the socket and the daemons' identities.
const (
	runDir = "/run/nodefsm"
	socket = runDir + "/control.sock"
)

func main() { os.Exit(cli.Run(newRoot())) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "noderunner", Short: "Run a Kubernetes node as a state machine", Version: cli.Version(), Args: cobra.NoArgs,
		Example: `  noderunner run
  noderunner status
  noderunner wait --for running --timeout 10m`,
		RunE: func(*cobra.Command, []string) error { return cli.UsageErrorf("a command is needed") },
	}
	root.AddCommand(runCommand(), statusCommand(), waitCommand(), planCommand(), configCommand(), kubeEnvCommand())
	return root
}

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
