package k3s

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/nodefsm/nodefsm/actions"
)

var (
	// k3s takes these for something other than a server's password.
	bootstrapToken = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	fullToken      = regexp.MustCompile(`^K10[0-9a-f]{64}::[^:]+:(.+)$`)
)

// Token is a cluster's password. It hides itself from fmt.
type Token string

func (Token) String() string { return "[redacted]" }

// GoString is String for %#v.
func (t Token) GoString() string { return t.String() }

// Password returns a token without the CA's hash and the user of its full form.
func (t Token) Password() Token {
	if m := fullToken.FindStringSubmatch(string(t)); m != nil {
		return Token(m[1])
	}
	return t
}

// Matches reports whether two tokens have the same password.
func (t Token) Matches(other Token) bool { return t.Password() == other.Password() }

// Usable reports whether k3s would take it for a server's password.
func (t Token) Usable() bool {
	password := string(t.Password())
	return !strings.HasPrefix(password, "K10") && !bootstrapToken.MatchString(password) && !strings.ContainsFunc(password, unicode.IsControl)
}

// WrittenToken returns the password that k3s last wrote down, or "".
func WrittenToken(fsys actions.FS) Token { return Token(text(fsys, TokenFile)).Password() }
