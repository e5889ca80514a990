package k3s

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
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

// Full reports whether it names the cluster's CA.
func (t Token) Full() bool { return strings.HasPrefix(string(t), "K10") }

// tiedTo returns the full form, with which k3s trusts no other CA.
func (t Token) tiedTo(authority []byte) Token {
	if t.Full() {
		return t
	}
	return Token(k3sapi.FullToken(authority, string(t)))
}

// Matches reports whether two tokens have the same password.
func (t Token) Matches(other Token) bool { return t.Password() == other.Password() }

// Usable reports whether k3s would take it for a server's password.
func (t Token) Usable() bool {
	password := string(t.Password())
	return !strings.HasPrefix(password, "K10") && !bootstrapToken.MatchString(password) && t.Printable()
}

// Printable reports whether it is plain text.
func (t Token) Printable() bool {
	return utf8.ValidString(string(t)) && !strings.ContainsFunc(string(t), unicode.IsControl)
}

// WrittenToken returns the password that k3s last wrote down, or "".
func WrittenToken(fsys actions.FS) Token { return Token(text(fsys, TokenFile)).Password() }
