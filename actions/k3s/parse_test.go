package k3s

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

func FuzzDigestOf(f *testing.F) {
	a, b := strings.Repeat("a", 64), strings.Repeat("b", 64)
	for _, sums := range []string{
		a + "  k3s-airgap-images.tar\n" + b + "  k3s\n",
		"\uFEFF" + b + " *k3s\r\n\r\n# more\r\n" + a + "  k3s-arm64\r\n",
	} {
		got, err := digestOf([]byte(sums), "k3s")
		require.NoError(f, err)
		require.Equal(f, b, got)
		f.Add([]byte(sums))
	}
	f.Fuzz(func(t *testing.T, sums []byte) {
		if got, err := digestOf(sums, "k3s"); err == nil {
			require.Len(t, got, 64)
		}
	})
}

func FuzzCheckOverride(f *testing.F) {
	for content, want := range map[string]string{
		"": "", "# nothing\n": "", "---\na: 1\n---\n": "", "\uFEFFa: 1\r\n\r\na: 2 # again\r\n": "",
		"a: 1\nb: [\n":      "line 2",
		"a: 1\n\tb: 2\n":    "line 2",
		"\n- a list\n":      "line 2: expected settings",
		"debug=true\n":      "line 1: expected settings",
		"a: 1\n---\nb: 2\n": "line 3: k3s would ignore",
	} {
		if err := checkOverride([]byte(content)); want == "" {
			require.NoError(f, err, content)
		} else {
			require.ErrorContains(f, err, want, content)
		}
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if checkOverride(content) == nil {
			require.NoError(t, yaml.Unmarshal(content, new(yaml.Node)))
		}
	})
}

func FuzzCauseIn(f *testing.F) {
	const noise = "level=info msg=\"Starting k3s\"\n"
	for log, want := range map[string]cause{
		noise: {},
		`level=fatal msg="open \"x\": boom"` + "\n" + noise:                                                             {text: `open "x": boom`},
		"no space left on device\nError: unknown flag: --nope\n":                                                        {text: "Error: unknown flag: --nope"},
		`level=error msg="Shutdown request received: duplicate node name found"`:                                        {text: "another member called edge", remedy: Terms{}.fill(duplicateName), lasting: true},
		`level=info msg="this server is a not a member of the etcd cluster"` + "\n" + noise:                             {text: "another address", lasting: true},
		`level=fatal msg="bootstrap data already found and encrypted with different token"`:                             {text: "the token", remedy: Terms{}.fill(tokenRefused), lasting: true},
		`level=error msg="Shutdown request received: \"kubelet exited: no \\\"x\\\"\""` + "\nF0101 leaderelection lost": {text: `kubelet exited: no "x"`},
		`level=fatal msg="Error: preparing server: failed to bootstrap cluster data: not authorized"`:                   {text: "the token", remedy: Terms{}.fill(tokenRefused), lasting: true},
		"x509: certificate has expired or is not yet valid":                                                             {text: "the clock is wrong", remedy: actions.ClockWrong, lasting: true},
		`level=fatal msg="` + serverCA + `.key, ` + passwdFile + ` newer than datastore and"`:                           {text: "newer", stale: []string{passwdFile}},
	} {
		got := causeIn([]byte(log), "edge", Terms{})
		require.Contains(f, got.text, want.text)
		require.Equal(f, want.text == "", got.text == "")
		want.text = got.text
		require.Equal(f, want, got)
		f.Add([]byte(log))
	}
	f.Fuzz(func(t *testing.T, log []byte) {
		for _, name := range causeIn(log, "edge", Terms{}).stale {
			require.NotContains(t, name, "/tls/", "a log line makes the runner delete a key")
		}
	})
}

func TestClusterDropIn_ATokenStaysText(t *testing.T) {
	const token = `"x" #y: {z} \ 'server: evil'`
	c := config{
		join: Join{
			Cluster:   actions.Cluster{ID: "id", Role: actions.Joining, Address: netip.MustParsePrefix("2001:db8::2/64")},
			Interface: "no", Token: token,
		},
		server: netip.MustParseAddr("2001:db8::1"),
	}
	var got map[string]string
	require.NoError(t, yaml.Unmarshal(c.cluster().encode(), &got))
	assert.Equal(t, map[string]string{"server": "https://[2001:db8::1]:6443", "token": k3sapi.FullToken(nil, token), "flannel-iface": "no", "node-ip": "2001:db8::2"}, got)
	assert.Contains(t, string(c.cluster().encode()), `flannel-iface: "no"`, "k3s reads YAML 1.1, where a bare no is false")
}

func TestRotation_IsReadAsTheFirstReleaseWroteIt(t *testing.T) {
	var r rotation
	require.NoError(t, json.Unmarshal([]byte(`{"old":"a","new":"b"}`), &r))
	assert.Equal(t, rotation{Old: "a", New: "b"}, r)
}
