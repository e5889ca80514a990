//go:build linux

// Command noderunner brings a Kubernetes node up and keeps it so, and tells an
// operator where it stands.
package main

import (
	"os"

	"github.com/nodefsm/nodefsm/runner/cli"
	"github.com/nodefsm/nodefsm/runner/node"
)

func main() {
	environment := node.CloudEnvironment()
	os.Exit(cli.Main(node.EVE(), node.Cloud(environment), node.Linux(node.LinuxOptions{Proxy: environment.Proxy})))
}
