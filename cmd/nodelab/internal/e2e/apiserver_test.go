//go:build lab

package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	labpkg "github.com/nodefsm/nodefsm/cmd/nodelab/internal/lab"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/toolchain"
	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

// apiServer is etcd and kube-apiserver on loopback, with RBAC and with an audit
// log of what service accounts do. There is no kubelet and no other controller.
type apiServer struct {
	kubernetes.Interface // as an administrator
	dir, address         string
	tools                toolchain.Tools
}

func startAPIServer(t testing.TB) *apiServer {
	t.Helper()
	home, err := labpkg.Open()
	require.NoError(t, err)
	s := &apiServer{dir: t.TempDir(), address: freeAddress(t)}
	s.tools, err = toolchain.Find(t.Context(), home.Cache, os.Stderr)
	require.NoError(t, err)

	etcd := "http://" + freeAddress(t)
	startProcess(t, s.tools["etcd"], "--data-dir", s.path("etcd"), "--unsafe-no-fsync", "--log-level", "error",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls", "http://"+freeAddress(t))
	key, err := pki.NewKey()
	require.NoError(t, err)
	token := rand.Text()
	_, port, _ := net.SplitHostPort(s.address)
	startProcess(t, s.tools["kube-apiserver"], "--etcd-servers", etcd, "--cert-dir", s.dir,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--service-cluster-ip-range", "10.0.0.0/24", "--disable-admission-plugins", "ServiceAccount",
		"--authorization-mode", "RBAC", "--token-auth-file", s.write(t, "tokens", token+",admin,admin,system:masters"),
		"--service-account-issuer", "https://"+s.address, "--service-account-key-file", s.write(t, "key", string(key)),
		"--service-account-signing-key-file", s.path("key"),
		"--audit-log-path", s.path("audit"), "--audit-policy-file", s.write(t, "policy", `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy",
			"omitStages": ["RequestReceived"], "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]}`))

	admin := s.kubeconfig(t, "admin", token)
	soon(t, "the API server is ready", func() bool {
		config, err := clientcmd.BuildConfigFromFlags("", admin)
		if err != nil {
			return false // it has not written its certificate yet
		}
		config.QPS = -1
		client, err := kubernetes.NewForConfig(config)
		s.Interface = client
		return err == nil && client.RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() == nil
	})
	return s
}

func (s *apiServer) path(name string) string { return filepath.Join(s.dir, name) }

// write replaces a file at once, as the kubelet does for a ConfigMap.
func (s *apiServer) write(t testing.TB, name, text string) string {
	require.NoError(t, os.WriteFile(s.path("new"), []byte(text), 0o600))
	require.NoError(t, os.Rename(s.path("new"), s.path(name)))
	return s.path(name)
}

func (s *apiServer) kubeconfig(t testing.TB, name, token string) string {
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + s.address, CertificateAuthority: s.path("apiserver.crt")}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: name}},
		CurrentContext: name,
	}, s.path(name)))
	return s.path(name)
}

func (s *apiServer) kubectl(t testing.TB, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(s.tools["kubectl"], append([]string{"--kubeconfig", s.path("admin"), "--cache-dir", s.path("cache")}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "kubectl %v: %s", args, &stderr)
	require.NotContains(t, stderr.String(), "Warning")
	return strings.TrimSpace(string(out))
}

// request is an entry of the audit log.
type request struct {
	Verb           string
	ObjectRef      struct{ Resource, Subresource, Name string }
	ResponseStatus struct{ Code int }
}

func (s *apiServer) audit(t testing.TB) (requests []request) {
	text, err := os.ReadFile(s.path("audit"))
	require.NoError(t, err)
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var r request
		require.NoError(t, json.Unmarshal(line, &r))
		requests = append(requests, r)
	}
	return requests
}

func freeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// process is a program that ends with the test.
type process struct {
	*exec.Cmd
	logFile string
}

func startProcess(t testing.TB, program string, args ...string) process {
	log, err := os.CreateTemp(t.TempDir(), "log")
	require.NoError(t, err)
	defer log.Close()
	p := process{exec.Command(program, args...), log.Name()}
	p.Stdout, p.Stderr = log, log
	p.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a test that times out runs no cleanup
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		p.kill()
		if text := p.log(); t.Failed() {
			t.Logf("%s:\n%s", program, text[max(0, len(text)-3000):])
		}
	})
	return p
}

func (p process) kill() {
	_ = p.Process.Kill() // it may have ended already
	_ = p.Wait()
}

func (p process) log() string {
	text, err := os.ReadFile(p.logFile)
	if err != nil {
		return fmt.Sprint(err)
	}
	return string(text)
}

// soon waits until something is so.
func soon(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience / 2); !holds(); time.Sleep(50 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "still waiting until %s", what)
	}
}
