package k3s

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/redact"
)

// shortestSetting keeps the likes of "false" from being taken for a secret.
const shortestSetting = 6

var (
	tokenShape = regexp.MustCompile(`K10[0-9a-f]{8,}::[^\s"']+`)
	// secretName matches the settings of k3s, and the flags it passes on, that hold a secret.
	secretName = regexp.MustCompile(`(?i)(token|secret|password|passphrase|(access|api|join|secret|auth)-?key)\+?$`)
)

// Redact removes the node's tokens, the secrets in its overrides, and anything shaped
// like a key or a token, from text.
func (s *Steps) Redact(text string) string {
	if text == "" {
		return ""
	}
	return s.Layout.Redact(s.FS, text, s.Tokens()...)
}

// Redact is [Steps.Redact] for one who has only the files. It also removes the given tokens.
func (l Layout) Redact(fsys actions.FS, text string, more ...Token) string {
	if text == "" {
		return ""
	}
	text = tokenShape.ReplaceAllString(redact.Keys(text), redact.Mark)
	var pairs []string
	secrets := append(l.pastSecrets(fsys), l.secrets(fsys, more)...)
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) }) // so that none is left in part
	for _, secret := range secrets {
		// An error may quote it, and a log line the error.
		for _, form := range []string{secret, escaped(secret), escaped(escaped(secret)), url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret))} {
			pairs = append(pairs, form, redact.Mark)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func escaped(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// pastLimit is how many secrets are remembered. Logs are rotated away long before so many have changed.
const pastLimit = 64

// past is the content of [Layout.PastSecrets], the newest last.
type past struct {
	Secrets []string `json:"secrets"`
}

func (l Layout) pastSecrets(fsys actions.FS) []string {
	kept, _ := input.ReadJSON[past](fsys, l.PastSecrets) // an unusable one is begun afresh
	return slices.DeleteFunc(kept.Secrets, func(s string) bool { return s == "" })
}

// rememberSecrets adds those in use to [Layout.PastSecrets].
func (s *Steps) rememberSecrets() error {
	before := s.Layout.pastSecrets(s.FS)
	all := slices.Clone(before)
	for _, secret := range s.Layout.secrets(s.FS, s.Tokens()) {
		if !slices.Contains(all, secret) {
			all = append(all, secret)
		}
	}
	if len(all) == len(before) {
		return nil
	}
	content, _ := json.Marshal(past{all[max(0, len(all)-pastLimit):]}) // strings always encode
	return files.Write(s.FS, s.Layout.PastSecrets, content, 0o600)
}

// secrets returns those in use. What cannot be read cannot have been used.
func (l Layout) secrets(fsys actions.FS, more []Token) (secrets []string) {
	both, _ := input.ReadJSON[rotation](fsys, l.Rotation)
	for _, token := range slices.Concat(more, []Token{WrittenToken(fsys), both.Old, both.New, Token(text(fsys, l.Token)), Token(text(fsys, l.NodePassword))}) {
		if token != "" {
			secrets = append(secrets, string(token.Password()))
		}
	}
	for _, name := range slices.Compact([]string{l.operatorsFile(), l.Override, l.GoodOverride, l.TrialOverride}) {
		var document yaml.Node
		if content, _ := files.Read(fsys, name, ConfigLimit); len(content) > 0 && yaml.Unmarshal(content, &document) == nil {
			secrets = append(secrets, secretSettings(&document, false)...)
		}
	}
	return secrets
}

// secretSettings finds the secrets in k3s's configuration: the value of a key or
// of a name=value that is named like one, and the password in an address.
func secretSettings(n *yaml.Node, named bool) (found []string) {
	for i, child := range n.Content {
		if n.Kind != yaml.MappingNode {
			found = append(found, secretSettings(child, named)...)
		} else if i%2 == 1 {
			found = append(found, secretSettings(child, named || secretName.MatchString(n.Content[i-1].Value))...)
		}
	}
	if n.Alias != nil { // its anchor's content is visited where it stands
		n = n.Alias
	}
	if named {
		found = append(found, strings.TrimSpace(n.Value))
	}
	for field := range strings.FieldsFuncSeq(n.Value, func(r rune) bool { return strings.ContainsRune(",&? ", r) }) {
		if name, value, _ := strings.Cut(field, "="); secretName.MatchString(name) {
			found = append(found, value)
		}
	}
	if _, address, ok := strings.Cut(n.Value, "://"); ok {
		_, password, _ := strings.Cut(address[:max(0, strings.LastIndex(address, "@"))], ":")
		found = append(found, password)
	}
	return slices.DeleteFunc(found, func(s string) bool { return len(s) < shortestSetting })
}
