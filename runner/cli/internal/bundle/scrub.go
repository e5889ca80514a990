package bundle

import (
	"regexp"
	"slices"
	"strings"
)

const hidden = "[redacted]"

var (
	// labelled is a value that its name, flag or place in a URL gives away.
	labelled = regexp.MustCompile(`(?i)((?:token|secret|password|passphrase|(?:access|api|join|secret|auth)[-_]?key)\\?["']?\s*[:=]\s*\\?["']?` +
		`|--[a-z0-9-]*(?:token|secret|password|-key) +\\?["']?|bearer )[^\s"'\\]{8,}`)
	urlPassword = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]+@`)
	shaped      = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----.*|K10[0-9a-f]{8,}::[^\s"']+|LS0tLS1CRUdJTi[\w+/=]{16,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`)
	keyLine     = regexp.MustCompile(`^\s*[A-Za-z0-9+/]{40,}=*\s*$`)
)

// scrub removes from a log what looks like a secret. It is for those that are
// not the node's own.
func scrub(log string) string {
	var lines []string
	signs := []string{"token", "secret", "pass", "key", "bearer", "@", "k10", "ls0tls1", "eyj"}
	afterKey := false
	for line := range strings.Lines(log) {
		// A key's body is known by itself, since a rotation or a cut can part it from its head.
		body, lower := keyLine.MatchString(line), strings.ToLower(line)
		switch {
		case body, afterKey && len(strings.Fields(line)) == 1:
			line = hidden + "\n"
		case slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(lower, sign) }):
			line = shaped.ReplaceAllString(line, hidden)
			line = labelled.ReplaceAllString(line, "${1}"+hidden)
			line = urlPassword.ReplaceAllString(line, "${1}"+hidden+"@")
		}
		lines, afterKey = append(lines, line), body
	}
	return strings.Join(lines, "")
}
