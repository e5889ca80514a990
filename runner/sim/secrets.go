package sim

import (
	"encoding/base64"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// searcher returns a check that a text holds no token and no key (I8).
func (n *Node) searcher() func(where, text string) {
	pemKey := base64.StdEncoding.EncodeToString([]byte("-----BEGIN EC PRIVATE"))
	secrets := slices.Concat(n.world.Fleet.Secrets(), []string{"PRIVATE KEY", pemKey})
	for _, c := range n.world.Controller.Clusters {
		secrets = append(secrets, c.Token)
	}
	if own := n.platform.secrets; own != nil {
		secrets = append(secrets, own(n.world)...)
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

// auditSecrets searches the node's status, and the files that must hold no secret.
// It passes over what is below another program's directories.
func (n *Node) auditSecrets(inherited ...string) {
	search := n.searcher()
	n.platform.exposed(n, func(name, text string) {
		if !slices.ContainsFunc(inherited, func(dir string) bool { return strings.HasPrefix(name, dir) }) {
			search(name, text)
		}
	})
	if n.runner != nil {
		status, _ := json.Marshal(n.Report())
		search("its status", string(status))
	}
}
