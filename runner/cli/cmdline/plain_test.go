package cmdline_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func TestPlain(t *testing.T) {
	assert.Equal(t, `Zürich "1" C:\a <b>`, cmdline.Plain(`Zürich "1" C:\a <b>`))
	assert.Equal(t, `a; b\r\x1b[2J\u009b\u202e\xff\t`, cmdline.Plain("a\nb\r\x1b[2J\u009b\u202e\xff\t\r\n"))
	assert.Equal(t, "a\nb\\a\n", cmdline.PlainLines("a\nb\a\n"))
}

func FuzzPlain(f *testing.F) {
	f.Add("a\x1b\u009b\x7f\U000e0001\n")
	f.Fuzz(func(t *testing.T, text string) {
		printable := func(text string) bool {
			return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
		}
		require.True(t, printable(cmdline.Plain(text)))

		var encoded strings.Builder
		var decoded string
		require.NoError(t, cmdline.PrintJSON(&encoded, text, ""))
		require.True(t, printable(strings.TrimSuffix(encoded.String(), "\n")))
		require.NoError(t, json.Unmarshal([]byte(encoded.String()), &decoded))
		require.Equal(t, string([]rune(text)), decoded)
	})
}
