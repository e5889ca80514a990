package k3s

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

const (
	agentServerCA, agentClientCA pairFile = agentDir + "/server-ca", agentDir + "/client-ca"
	agentController              pairFile = agentDir + "/client-k3s-controller"
	balancerFile                          = agentDir + "/etc/k3s-agent-load-balancer.json"

	// controllerRole is the part of k3s's rolebindings.yaml by which an agent's flannel sees the Nodes.
	controllerRole = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "system:k3s-controller"},
  rules: [{apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}]}`
	controllerBinding = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: "system:k3s-controller"},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:k3s-controller"},
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:k3s-controller"}]}`

	passwordRejected = "Node password rejected, duplicate hostname or contents of '" + nodePasswordFile +
		"' may not match server node-passwd entry, try enabling a unique node name with the --with-node-id flag"
)

// agentPairs are those that a server issues to an agent, each at /v1-k3s/NAME.crt.
func agentPairs(node, address string) map[pairFile]leaf {
	return map[pairFile]leaf{
		kubeletServing:  {ca: serverCA, Subject: pki.Subject{Name: node, Hosts: []string{"localhost", "127.0.0.1", node, address}}},
		kubeletClient:   {ca: clientCA, Subject: pki.Subject{Name: "system:node:" + node, Groups: []string{"system:nodes"}}},
		kubeProxyClient: {ca: clientCA, Subject: pki.Subject{Name: "system:kube-proxy"}},
		agentController: {ca: clientCA, Subject: pki.Subject{Name: "system:k3s-controller"}},
	}
}

func (f pairFile) route() string { return "/v1-k3s" + strings.TrimPrefix(f.cert(), agentDir) }

// serveAgents adds the paths that an agent asks.
func (s *server) serveAgents(mux *http.ServeMux) {
	for file, ca := range map[pairFile]pairFile{agentServerCA: serverCA, agentClientCA: clientCA} {
		mux.Handle(file.route(), s.as("node", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, ca.cert()) }))
	}
	for file := range agentPairs("", "") {
		mux.Handle(file.route(), s.as("node", func(w http.ResponseWriter, r *http.Request) { s.issueToAgent(w, r, file) }))
	}
}

// issueToAgent answers with a certificate and its key. The first password that comes with a name is that Node's.
func (s *server) issueToAgent(w http.ResponseWriter, r *http.Request, file pairFile) {
	node := r.Header.Get("k3s-Node-Name")
	if !s.ready.Load() {
		unavailable(w)
		return
	}
	ref, hash := kube.Secret.In("kube-system", node+".node-password.k3s"), fmt.Sprintf("%x", sha256.Sum256([]byte(r.Header.Get("k3s-Node-Password"))))
	secret, err := s.api.Get(r.Context(), ref)
	if errors.Is(err, kube.ErrNotFound) {
		err = s.api.Apply(r.Context(), fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %q, namespace: kube-system}, stringData: {hash: %q}}", ref.Name, hash))
	} else if err == nil && string(secret.Data["hash"]) != hash {
		refuse(w, passwordRejected, http.StatusForbidden)
		return
	}
	wanted := agentPairs(node, r.Header.Get("k3s-Node-IP"))[file]
	ca, caErr := wanted.ca.read()
	pair, issueErr := ca.Issue(wanted.Subject)
	if err := errors.Join(err, caErr, issueErr); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprintf(w, "%s%s", pair.Cert, pair.Key)
}

// agentSteps are those of "k3s agent", which goes no further than its balancer until a server answers.
func (s *server) agentSteps() []step {
	fetch := func(ctx context.Context) error {
		return kube.Until(ctx, time.Second, waiting("Waiting to retrieve agent configuration; server is not ready"), s.fetchCertificates)
	}
	return []step{s.identify, s.balance, fetch, s.startContainerd, s.loadImages, s.startNode}
}

// fetchCertificates gets every one anew.
func (s *server) fetchCertificates(ctx context.Context) error {
	server, err := dialPeer(ctx, "https://"+apiHost, s.token)
	if err := errors.Join(err, ensureNodePassword()); err != nil {
		return err
	}
	pairs := agentPairs("", "")
	pairs[agentServerCA], pairs[agentClientCA] = leaf{}, leaf{}
	for file := range pairs {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.url+file.route(), nil)
		if err != nil {
			return err
		}
		request.SetBasicAuth("node", server.password)
		for name, value := range map[string]string{"Name": s.node, "Password": readLine(nodePasswordFile), "IP": s.ip.String()} {
			request.Header.Set("k3s-Node-"+name, value)
		}
		answer, err := send(server.http, request)
		if err != nil {
			return err
		}
		const end = "-----END CERTIFICATE-----\n"
		cert, key, _ := strings.Cut(string(answer), end)
		if err = write(file.cert(), []byte(cert+end)); err == nil && key != "" {
			err = write(file.key(), []byte(key))
		}
		if err != nil {
			return err
		}
	}
	const kubeconfig = agentDir + "/k3scontroller.kubeconfig"
	if err := agentController.kubeconfig(kubeconfig, "https://"+apiHost, agentServerCA); err != nil {
		return err
	}
	s.api, err = kube.Open(kubeconfig)
	return err
}

// balanced is the content of [balancerFile].
type balanced struct {
	ServerURL       string
	ServerAddresses []string
}

// balance passes each connection on to the first server that takes it: those last heard of, and then the configured one.
func (s *server) balance(context.Context) error {
	if s.config.get("server") == "" || s.config.get("token") == "" {
		return errors.New("--server and --token are required")
	}
	listener, err := net.Listen("tcp", apiHost)
	if err != nil {
		return err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				s.end(err)
				return
			}
			go s.pass(client)
		}
	}()
	return nil
}

func (s *server) pass(client net.Conn) {
	defer client.Close()
	var known balanced
	content, _ := os.ReadFile(balancerFile)
	_ = json.Unmarshal(content, &known) // k3s does without one that it cannot read
	for _, address := range append(known.ServerAddresses, strings.TrimPrefix(s.config.get("server"), "https://")) {
		dialer := net.Dialer{Timeout: time.Second, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}}
		if server, err := dialer.Dial("tcp", address); err == nil {
			defer server.Close()
			go func() { _, _ = io.Copy(server, client); server.Close() }() // either end's failure ends both
			_, _ = io.Copy(client, server)
			return
		}
	}
}

// noteServers tells the balancer of the servers. k3s learns them from the API's endpoints.
func (s *server) noteServers(nodes []kube.Object) error {
	known := balanced{ServerURL: s.config.get("server")}
	for _, node := range nodes {
		if node.Metadata.Labels["node-role.kubernetes.io/control-plane"] != "" && internalIP(node) != "" {
			known.ServerAddresses = append(known.ServerAddresses, internalIP(node)+":6443")
		}
	}
	content, err := json.Marshal(known)
	if old, _ := os.ReadFile(balancerFile); err != nil || slices.Equal(old, content) {
		return err
	}
	return write(balancerFile, content)
}
