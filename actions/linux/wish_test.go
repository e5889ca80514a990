package linux

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const tokenFile = "/etc/nodefsm/token"

// rig is a node with no network, and its store.
type rig struct {
	*Node
	t      *testing.T
	ctx    context.Context
	api    *actionstest.Kubernetes
	memory actions.Memory
}

func onNode(t *testing.T, name string, test func(*testing.T, *rig)) {
	t.Run(name, func(t *testing.T) {
		actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
			r := &rig{t: t, ctx: ctx, api: new(actionstest.Kubernetes)}
			host := actions.Host{FS: actionstest.NewFS(clock, actionstest.NewDisk()), Clock: clock, Kubernetes: r.api, Network: offline{}, Changes: new(actions.Signal)}
			r.Node = New(Config{Host: host, Recall: r, Settings: actions.LinuxSettings()})
			test(t, r)
		})
	})
}

func (*rig) Load() error              { return nil }
func (r *rig) Memory() actions.Memory { return r.memory }

func (r *rig) Amend(change func(actions.Memory) actions.Memory) error {
	r.memory = change(r.memory)
	return nil
}

func (r *rig) put(name, text string) {
	require.NoError(r.t, files.Update(r.FS, name, []byte(text), 0o600))
}

func TestReadToken_AsPeopleSaveIt(t *testing.T) {
	const token = "K10ab::server:se#cret"
	onNode(t, "usable", func(t *testing.T, r *rig) {
		for _, text := range []string{token, token + "\n", "\uFEFF" + token + "\r\n", "\uFEFF# from node1\r\n\r\n  " + token + " \r\n\r\n", token + "\n\t# old\n"} {
			r.put(tokenFile, text)
			got, err := readToken(r.FS, tokenFile)
			require.NoError(t, err, "%q", text)
			assert.Equal(t, token, string(got), "%q", text)
		}
	})
	onNode(t, "unusable", func(t *testing.T, r *rig) {
		for _, text := range []string{"", "# none yet\n", token + "\n" + token + "\n", "\xff\xfeK\x001\x000\x00", "caf\xe9"} {
			r.put(tokenFile, text)
			_, err := readToken(r.FS, tokenFile)
			require.ErrorContains(t, err, "must have one line with the token, in UTF-8", "%q", text)
			assert.NotContains(t, err.Error(), token)
		}
	})
}

func TestEndpoint(t *testing.T) {
	for address, want := range map[string]string{
		"": "", "192.0.2.1": "192.0.2.1:6443", "https://192.0.2.1:6443/": "192.0.2.1:6443", "k3s.example:443": "k3s.example:443",
		"2001:db8::1": "[2001:db8::1]:6443", "https://[2001:db8::1]": "[2001:db8::1]:6443",
	} {
		assert.Equal(t, want, endpoint(address), address)
	}
}

func authority(t *testing.T) string {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestLook_FollowsTheWishOrSaysWhyNot(t *testing.T) {
	type wish = actions.ClusterSettings
	type disk = map[string]string
	as := func(role actions.LinuxRole, drop bool) wish {
		return wish{Role: role, Address: "192.0.2.1", TokenFile: tokenFile, DropObjects: drop}
	}
	member := actions.Memory{Stage: actions.StageMember, Committed: true, Cluster: actions.Cluster{ID: clusterID, Role: actions.Joining}}
	agent := actions.Memory{Stage: actions.StageAgent, Committed: true, Cluster: actions.Cluster{ID: clusterID, Role: actions.Agent}}
	blank, used, bootstrap := disk{tokenFile: "secret"}, disk{tokenFile: "secret", k3s.SQLiteFile: "objects"}, disk{tokenFile: "abcdef.0123456789abcdef"}
	foreign := disk{tokenFile: "K10" + strings.Repeat("0", 64) + "::server:secret", k3s.DataDir + "/agent/server-ca.crt": authority(t)}
	for name, c := range map[string]struct {
		wish    wish
		memory  actions.Memory
		disk    disk
		role    actions.Role
		unclear bool
		problem string
	}{
		"nothing is asked":                 {disk: used},
		"a founder keeps its objects":      {wish: wish{Role: actions.AsFounder}, disk: used, role: actions.Founding},
		"a blank host joins":               {wish: as(actions.AsServer, false), disk: blank, role: actions.Joining},
		"one with objects does not":        {wish: as(actions.AsServer, false), disk: used, problem: `"dropObjects: true"`},
		"nor as an agent":                  {wish: as(actions.AsAgent, false), disk: used, problem: `"dropObjects: true"`},
		"unless it may drop them":          {wish: as(actions.AsAgent, true), disk: used, role: actions.Agent},
		"the token file is missing":        {wish: as(actions.AsServer, false), unclear: true, problem: "cannot be read"},
		"an agent takes a bootstrap token": {wish: as(actions.AsAgent, false), disk: bootstrap, role: actions.Agent},
		"a server does not":                {wish: as(actions.AsServer, false), disk: bootstrap, unclear: true, problem: "is no server's token"},
		"k3s's own file names a server":    {disk: disk{k3s.ConfigFile: "\uFEFFserver: https://192.0.2.1:6443\r\n"}, problem: "server is ignored"},
		"a member's lines are deleted":     {memory: member},
		"a member is called standalone":    {wish: wish{Role: actions.AsStandalone}, memory: member, problem: `"leave: true"`},
		"a member is called an agent":      {wish: as(actions.AsAgent, true), memory: member, disk: blank, problem: `"leave: true"`},
		"an agent is called a server":      {wish: as(actions.AsServer, true), memory: agent, disk: blank, problem: `"leave: true"`},
		"an agent gets a foreign token":    {wish: as(actions.AsAgent, true), memory: agent, disk: foreign, problem: "is another cluster's"},
		"a member is asked to leave":       {wish: wish{Role: actions.AsStandalone, Leave: true}, memory: member},
	} {
		onNode(t, name, func(t *testing.T, r *rig) {
			r.settings.Cluster, r.memory = c.wish, c.memory
			for name, text := range c.disk {
				r.put(name, text)
			}
			seen, problems := r.Look()
			assert.Equal(t, []any{c.role, c.unclear, c.wish.Leave}, []any{seen.Wanted.Role, seen.Unclear, seen.Leave})
			if c.problem == "" {
				assert.Empty(t, problems)
			} else if assert.Len(t, problems, 1) {
				assert.Contains(t, problems[0].Message, c.problem)
				assert.NotContains(t, problems[0].Message, "secret")
			}
		})
	}
}
