package k3s

import (
	"encoding/base64"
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
	if s.Tokens == nil || text == "" {
		return s.Layout.Redact(s.FS, text)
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
	for _, secret := range l.secrets(fsys, more) {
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

// secrets returns the longest first, so that none is left in part. What cannot
// be read cannot have been used.
func (l Layout) secrets(fsys actions.FS, more []Token) (secrets []string) {
	both, _ := input.ReadJSON[rotation](fsys, l.Rotation)
	for _, token := range slices.Concat(more, []Token{WrittenToken(fsys), both.Old, both.New, Token(text(fsys, l.Token)), Token(text(fsys, l.NodePassword))}) {
		if token != "" {
			secrets = append(secrets, string(token.Password()))
		}
	}
	for _, name := range []string{l.Override, l.GoodOverride, l.TrialOverride} {
		var document yaml.Node
		if content, _ := files.Read(fsys, name, ConfigLimit); len(content) > 0 && yaml.Unmarshal(content, &document) == nil {
			secrets = append(secrets, secretSettings(&document, false)...)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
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
