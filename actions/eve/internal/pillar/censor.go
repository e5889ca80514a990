package pillar

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// Censor returns, by path, the topics and the saved [Join] with only the fields
// that are read, and with aliases for tokens.
func Censor(fsys actions.FS, joinFile string) map[string][]byte {
	c := &censor{fsys: fsys, files: map[string][]byte{}, aliases: map[k3s.Token]k3s.Token{"": ""}}
	reduce[struct{ DeviceName string }](c, nil, NodeInfoTopic, LaterNodeInfoTopic)
	reduce[struct{ K3sVersion string }](c, nil, actions.K3sVersionTopic)
	reduce[updateTopic](c, nil, UpdateStatusTopic)
	reduce[clusterConfig](c, nil, actions.ClusterConfigTopic, actions.LaterClusterConfigTopic)
	reduce(c, func(s *clusterStatus) { c.disguise(&s.EncryptedClusterToken) }, actions.ClusterStatusTopic)
	reduce(c, func(j *Join) { c.disguise(&j.Token) }, joinFile)
	return c.files
}

type censor struct {
	fsys    actions.FS
	files   map[string][]byte
	aliases map[k3s.Token]k3s.Token
}

func reduce[T any](c *censor, edit func(*T), paths ...string) {
	for _, path := range paths {
		value, err := input.ReadJSON[T](c.fsys, path)
		if edit != nil {
			edit(&value)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			c.files[path] = input.StandIn(value, err)
		}
	}
}

// disguise keeps only whether a token is usable, and which others it equals.
func (c *censor) disguise(t *k3s.Token) {
	if _, seen := c.aliases[*t]; !seen {
		alias := k3s.Token(fmt.Sprintf("[alias %d]", len(c.aliases)))
		if !t.Usable() {
			alias = "K10" + alias
		}
		c.aliases[*t] = alias
	}
	*t = c.aliases[*t]
}
