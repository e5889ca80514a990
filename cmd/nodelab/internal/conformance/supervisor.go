package conformance

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

// request is one to the server's own port 6443 that trusts its CA alone.
func (s server) request(method, path, body string) actions.Request {
	return actions.Request{
		Method: method, URL: "https://" + s.Address() + ":6443" + path, Body: []byte(body),
		Header: map[string]string{"Content-Type": "application/json"}, TLS: actions.TLS{Authority: []byte(s.Read(serverCA))},
	}
}

// as makes a request with "user:password".
func (s server) as(credentials, method, path, body string) (string, error) {
	r := s.request(method, path, body)
	r.Header["Authorization"] = "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
	return s.Ask(r)
}

func (s server) asAdmin(method, path, body string) (string, error) {
	return s.Ask(s.adminRequest(method, path, body))
}

func (s server) adminRequest(method, path, body string) actions.Request {
	r := s.request(method, path, body)
	r.TLS.Certificate, r.TLS.Key = []byte(s.Read(tlsDir+"/client-admin.crt")), []byte(s.Read(tlsDir+"/client-admin.key"))
	return r
}

func decode[T any](s server, credentials, path string) (answer T) {
	s.t.Helper()
	body, err := s.as(credentials, http.MethodGet, path, "")
	require.NoError(s.t, err)
	require.NoError(s.t, json.Unmarshal([]byte(body), &answer))
	return answer
}

type member struct {
	Name     string
	PeerURLs []string
}

func (s server) members() []member {
	s.t.Helper()
	return decode[struct{ Members []member }](s, "server:cluster-password", "/db/info").Members
}

func supervisor(s server) {
	s.configure(founds, clusterToken, s.ownAddress(), "cluster-domain: other.local", "disable: servicelb", "disable-network-policy: true")
	s.prepare()
	s.serve()
	s.awaitVoter(s.name)

	open := s.request(http.MethodGet, "/cacerts", "")
	open.TLS = actions.TLS{Unverified: true}
	ca, err := s.Ask(open)
	require.NoError(s.t, err)
	assert.Equal(s.t, s.Read(serverCA), ca)

	s.Write(serverDir+"/static/notice", "for anyone")
	notice, err := s.Ask(s.request(http.MethodGet, "/static/notice", ""))
	require.NoError(s.t, err)
	assert.Equal(s.t, "for anyone", notice)

	config := decode[struct {
		ClusterIPRanges               []*net.IPNet
		ClusterDNSs                   []net.IP
		ClusterDomain, FlannelBackend string
		DisableServiceLB, DisableNPC  bool
	}](s, "node:cluster-password", "/v1-k3s/config")
	assert.Equal(s.t, "{[10.42.0.0/16] [10.43.0.10] other.local vxlan true true}", fmt.Sprint(config))
	_, err = s.as("server:cluster-password", http.MethodGet, "/v1-k3s/config", "")
	assert.Error(s.t, err, "it is for the user node alone")

	data := decode[struct{ ClientCA, ClientCAKey struct{ Content []byte } }](s, "server:cluster-password", "/v1-k3s/server-bootstrap")
	assert.Equal(s.t, s.Read(tlsDir+"/client-ca.crt"), string(data.ClientCA.Content))
	assert.Equal(s.t, s.Read(tlsDir+"/client-ca.key"), string(data.ClientCAKey.Content))
	_, err = s.as("server:another", http.MethodGet, "/v1-k3s/server-bootstrap", "")
	assert.ErrorIs(s.t, err, actions.ErrUnauthorized)

	assert.Equal(s.t, []member{{s.Read(memberName), []string{"https://" + s.Address() + ":2380"}}}, s.members())
	_, err = s.as("server:cluster-password", http.MethodGet, "/api/v1/nodes", "")
	assert.ErrorIs(s.t, err, actions.ErrUnauthorized, "Kubernetes's API does not take the token")
	nodes, err := s.asAdmin(http.MethodGet, "/api/v1/nodes", "")
	require.NoError(s.t, err)
	assert.Regexp(s.t, `"kubeletVersion": ?"v1\.\d+\.\d`, nodes)
	assert.Regexp(s.t, `"etcd.k3s.cattle.io/node-name": ?"`+s.Read(memberName), nodes)
	assert.Regexp(s.t, `"etcd.k3s.cattle.io/node-address": ?"`+s.Address(), nodes)

	for range 2 { // an answer that was lost does no harm
		_, err = s.as("server:cluster-password", http.MethodPut, "/v1-k3s/token", `{"newToken": "next"}`)
		require.NoError(s.t, err)
	}
	assert.Equal(s.t, s.fullToken("next"), s.Read(tokenFile))
	s.configure(founds, "token: next", s.ownAddress())
	s.restart()
}

// removeMember has k3s remove a member by way of a Node that only names it.
func (s server) removeMember(name, address string) {
	s.t.Helper()
	before := len(s.members())
	_, err := s.asAdmin(http.MethodPost, "/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": "proxy",
		"labels": {"node-role.kubernetes.io/etcd": "true"}, "finalizers": ["wrangler.cattle.io/managed-etcd-controller"],
		"annotations": {"etcd.k3s.cattle.io/node-name": %q, "etcd.k3s.cattle.io/node-address": %q}}}`, name, address))
	require.NoError(s.t, err)
	_, err = s.asAdmin(http.MethodDelete, "/api/v1/nodes/proxy", `{"preconditions": {"uid": "another"}}`)
	require.Error(s.t, err)
	_, err = s.asAdmin(http.MethodDelete, "/api/v1/nodes/proxy", "{}")
	require.NoError(s.t, err)
	s.awaitObject(nodeRef("proxy"), false)
	s.await("the member to go", func() bool { return len(s.members()) == before-1 })
}

func components(s server) {
	const config, checkpoint = serverDir + "/cred/controller.kubeconfig", "/var/lib/kubelet/cpu_manager_state"
	s.configure(founds, clusterToken)
	s.prepare()
	s.serve()
	s.awaitReadyNode(s.name)
	assert.True(s.t, s.logged(`level=info msg="Starting k3s v1.`))
	assert.True(s.t, s.Exists(tlsDir+"/kube-scheduler/kube-scheduler.crt"))
	assert.Contains(s.t, s.Read(config), "client-key")
	ca := s.Read(serverCA)
	s.stop()
	assert.False(s.t, s.logged("Shutdown request received:"), "a signal is no failure")

	s.Write(config, "")
	s.launch()
	s.awaitExit()
	assert.Empty(s.t, s.Read(config), "it is written only with its certificate")

	s.RemoveAll(tlsDir + "/client-controller.crt")
	s.Write(checkpoint, "{")
	s.launch()
	s.awaitExit()
	assert.True(s.t, s.logged("could not restore state from checkpoint"))
	assert.NotEmpty(s.t, s.Read(config))
	s.RemoveAll(checkpoint)

	// Any file in each directory makes a member take its keys from its own data.
	s.RemoveAll(tlsDir)
	s.Write(tlsDir+"/etcd/.keep", "")
	s.serve()
	assert.Equal(s.t, ca, s.Read(serverCA))
}
