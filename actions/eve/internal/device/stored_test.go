package device

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
)

// The files are as the first release wrote them. Every later one must read them whole.
func TestStoredFiles(t *testing.T) {
	assert.Equal(t, "/var/lib/nodefsm/rotation.json", Layout().Rotation)
	for name, c := range map[string]struct {
		path, content string
		read          func(content string) string
	}{
		"/var/lib/nodefsm/join.json": {JoinFile, `{"id":"c","role":"founder","type":2,"address":"10.0.0.2/28","joinServer":"10.0.0.1",
			"interface":"eth1","token":"t","tieBreaker":"d","worker":true,"loadBalancer":{"interface":"eth0","ipPrefix":"10.1.0.0/28"},"later":true}`,
			reencode[pillar.Join](t)},
	} {
		assert.Equal(t, name, c.path)
		assert.JSONEq(t, c.content, c.read(c.content), name)
	}
}

func reencode[T any](t *testing.T) func(string) string {
	return func(content string) string {
		var value T
		require.NoError(t, json.Unmarshal([]byte(content), &value))
		encoded, err := json.Marshal(value)
		require.NoError(t, err)
		return string(encoded)
	}
}
