package pillar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/nodefsm/nodefsm/actions"
)

// flawMark starts a file that stands for an unusable one, and says what was wrong.
// Any remedy follows remedyMark.
const flawMark, remedyMark = "[unusable] ", "\n[remedy] "

// StandIn returns a file's content for a support bundle: what was read from it,
// or else why nothing could be.
func StandIn[T any](value T, err error) []byte {
	var content []byte
	if err == nil {
		content, err = json.MarshalIndent(value, "", "  ")
	}
	if input, ok := errors.AsType[*InputError](err); ok {
		if content = []byte(flawMark + input.Message); input.Remedy != "" {
			content = append(content, remedyMark+input.Remedy...)
		}
	} else if err != nil {
		content = []byte(flawMark + err.Error())
	}
	return append(content, '\n')
}

// Flaw returns the error that content stands for, if [StandIn] made it of one.
func Flaw(path string, content []byte) error {
	if message, ok := bytes.CutPrefix(content, []byte(flawMark)); ok {
		message, remedy, _ := bytes.Cut(bytes.TrimSpace(message), []byte(remedyMark))
		return Remediable(actions.Remedy(remedy), path, "%s", message)
	}
	return nil
}

// Censor returns, by path, the topics and the saved [Join] with only the fields
// that are read, and with aliases for tokens.
func Censor(fsys actions.FS, joinFile string) map[string][]byte {
	c := &censor{fsys: fsys, files: map[string][]byte{}, aliases: map[Token]Token{"": ""}}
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
	aliases map[Token]Token
}

func reduce[T any](c *censor, edit func(*T), paths ...string) {
	for _, path := range paths {
		value, err := ReadJSON[T](c.fsys, path)
		if edit != nil {
			edit(&value)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			c.files[path] = StandIn(value, err)
		}
	}
}

// disguise keeps only whether a token is usable, and which others it equals.
func (c *censor) disguise(t *Token) {
	if _, seen := c.aliases[*t]; !seen {
		alias := Token(fmt.Sprintf("[alias %d]", len(c.aliases)))
		if !t.usable() {
			alias = "K10" + alias
		}
		c.aliases[*t] = alias
	}
	*t = c.aliases[*t]
}
