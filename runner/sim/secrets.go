package sim

import (
	"encoding/base64"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// searcher returns a check that a text holds no token and no key (I8).
func (n *Node) searcher() func(where, text string) {
	pemKey := base64.StdEncoding.EncodeToString([]byte("-----BEGIN EC PRIVATE"))
	secrets := slices.Concat(n.world.Fleet.Secrets(), []string{"PRIVATE KEY", pemKey})
	for _, c := range n.world.Controller.Clusters {
		secrets = append(secrets, c.Token)
	}
	if n.Cloud != nil {
		secrets = append(secrets, n.world.Project.Secrets()...)
	}
	return func(where, text string) {
		if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(text, secret) }) {
			n.violate("I8", "has a secret in %s", where)
		}
	}
}

// checkArguments checks a command line, which every process on the host can read.
func (n *Node) checkArguments(c actions.Command) {
	n.searcher()("the arguments of "+path.Base(c.Path), strings.Join(c.Args, " "))
}

// auditSecrets searches the node's status, and all of /persist outside the vault,
// or a cloud node's store. It passes over what is below another program's directories.
func (n *Node) auditSecrets(inherited ...string) {
	search := n.searcher()
	if n.Cloud != nil {
		n.Walk(node.CloudStoreDir, func(name string) { search(name, n.Text(name)) })
	} else {
		persist := machine.NewFiles(n.Disks.Persist) // on which the vault is an empty directory
		persist.Walk("/", func(name string) {
			if !slices.ContainsFunc(inherited, func(dir string) bool { return strings.HasPrefix("/persist"+name, dir) }) {
				search("/persist"+name, persist.Text(name))
			}
		})
	}
	if n.runner != nil {
		status, _ := json.Marshal(n.Report())
		search("its status", string(status))
	}
}
