package redact_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions/redact"
)

func TestRedact(t *testing.T) {
	const head, tail = "-----BEGIN EC PRIVATE KEY-----\n", "\n-----END EC PRIVATE KEY-----"
	filler := strings.Repeat("x", 8<<10-1)
	for name, c := range map[string]struct{ text, want string }{
		"no key":                 {"-----BEGIN CERTIFICATE-----", "-----BEGIN CERTIFICATE-----"},
		"two keys":               {"a " + head + "ONE" + tail + " b " + head + "TWO" + tail + " c", "a [redacted] b [redacted] c"},
		"in base64":              {"key: LS0tLS1CRUdJTiBFQw==\nnext", "key: [redacted]\nnext"},
		"a prefix on each line":  {head + filler + filler + tail + " c", "[redacted] c"},
		"cut short":              {"a " + head + "ONE", "a [redacted]"},
		"the log goes on":        {head + filler + "later", "[redacted]later"},
		"a key across the limit": {head + filler[10:] + head + "TWO" + tail + " c", "[redacted][redacted] c"},
	} {
		assert.Equal(t, c.want, redact.Keys(c.text), name)
	}
}
