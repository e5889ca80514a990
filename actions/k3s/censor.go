package k3s

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

const censoredHead = "# The values are left out. The file's SHA-256 was "

var settingName = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*\+?$`)

// CensorConfigs returns, by path, stand-ins for the overrides and drop-ins. Any
// value may be a secret, so they hold only the keys and the file's digest.
func (s *Steps) CensorConfigs() map[string][]byte {
	censored := map[string][]byte{}
	dropIns, _ := files.List(s.FS, s.Layout.dropIn("")) // what cannot be read is left out
	for _, name := range append(dropIns, s.Layout.Override, s.Layout.GoodOverride, s.Layout.TrialOverride) {
		content, err := s.readConfig(name)
		if name == s.Layout.Override && s.Layout.Config != "" {
			content, err = s.wantedOverride()
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			censored[name] = input.StandIn("", err)
		default:
			censored[name] = keysOf(content)
		}
	}
	return censored
}

func keysOf(config []byte) []byte {
	if len(config) == 0 {
		return nil
	}
	out := []byte(censoredHead + digest(config) + "\n")
	var document yaml.Node
	if yaml.Unmarshal(config, &document) != nil || len(document.Content) == 0 {
		return out
	}
	for i, key := range document.Content[0].Content {
		if i%2 == 0 && settingName.MatchString(key.Value) {
			out = fmt.Appendf(out, "%s: ...\n", key.Value)
		}
	}
	return out
}

// digestOfOverride is that of the file itself, or on a copy that of the file it stands for.
func (s *Steps) digestOfOverride(content []byte) string {
	if rest, censored := bytes.CutPrefix(content, []byte(censoredHead)); censored && s.Copy {
		return fmt.Sprintf("%.64s", rest)
	}
	return digest(content)
}
