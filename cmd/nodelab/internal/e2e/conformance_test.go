//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/conformance"
)

// TestConformance checks the stand-in for k3s, or the k3s that $K3S names.
func TestConformance(t *testing.T) {
	t.Parallel()
	for _, c := range conformance.Cases() {
		if c.Nodes > conformanceNodes {
			continue
		}
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			l := up(t, "--no-wait", "--nodes", strconv.Itoa(c.Nodes), "--entrypoint", "true")
			standIn := filepath.Join(l.dir, "releases/github.com/k3s-io/k3s/releases/download", builtInK3s, strings.TrimSuffix("k3s-"+runtime.GOARCH, "-amd64"))
			k3s, err := os.ReadFile(cmp.Or(os.Getenv("K3S"), standIn))
			require.NoError(t, err)
			var nodes []conformance.Node
			for i := 1; i <= c.Nodes; i++ {
				n := bare{l.node(fmt.Sprint("node", i)), fmt.Sprint("10.77.0.", 10+i)}
				n.Write("/usr/bin/k3s", string(k3s))
				n.sh(`chmod +x /usr/bin/k3s; ln -s /usr/libexec/cni/host-local /usr/bin
					mkdir /persist/vault/kube; mount --bind /persist/vault/kube /var/lib`)
				nodes = append(nodes, n)
			}
			c.Run(t, nodes)
		})
	}
}

// bare is a [conformance.Node] in a lab: a node with no runner.
type bare struct {
	node
	address string
}

func (n bare) Address() string         { return n.address }
func (n bare) Sleep(d time.Duration)   { time.Sleep(d) }
func (n bare) Exists(name string) bool { return n.exists(name) }
func (n bare) Rename(from, to string)  { n.sh("mv " + from + " " + to) }
func (n bare) DropRoute()              { n.sh(dropRoute) }
func (n bare) RemoveAll(name string)   { n.sh("rm -rf " + name) }

// Read puts the text between marks, since results are trimmed.
func (n bare) Read(name string) string {
	text := n.sh("printf .; [ ! -e " + name + " ] || cat " + name + "; printf .")
	return text[1 : len(text)-1]
}

func (n bare) Write(name, text string) {
	require.NoError(n.t, n.with(text, `mkdir -p "${1%/*}"; cat >"$1"`, name).err)
}

func (n bare) Age(name string, d time.Duration) {
	n.sh(fmt.Sprintf("touch -d @%d %s", time.Now().Add(-d).Unix(), name))
}

func (n bare) Run(args ...string) (string, error) {
	r := n.with("", `k3s "$@"`, args...)
	return r.stdout + r.stderr, r.err
}

func (n bare) StartContainerd() {
	n.sh(`bin=/var/lib/rancher/k3s/data/current/bin
		PATH=$PATH:$bin setsid $bin/containerd --config /etc/containerd/config-k3s.toml </dev/null >/run/containerd.log 2>&1 &`)
}

// Start leaves a shell to note the server's process ID and exit status.
func (n bare) Start() {
	n.sh(`ip link del flannel.1 2>/dev/null || true; rm -f /run/k3s.status
		sh -c 'setsid k3s server & echo $! >/run/k3s.pid; wait $!; echo $? >/run/k3s.status' </dev/null >>` + conformance.LogFile + ` 2>&1 &`)
}

func (n bare) Terminate(times int) {
	n.sh(fmt.Sprintf(`for pid in $(pgrep -P $(cat /run/k3s.pid)); do for _ in $(seq %d); do kill $pid || true; sleep 0.1; done; done`, times))
}

func (n bare) TerminateParent() { n.sh("kill $(cat /run/k3s.pid)") }

func (n bare) Exit() (status int, ended bool) {
	status, err := strconv.Atoi(n.try("[ -s /run/k3s.status ] && ! pgrep -s $(cat /run/k3s.pid) >/dev/null && cat /run/k3s.status").stdout)
	return status, err == nil
}

// Ready spares kubectl, which is slow to start, until the kubeconfig can work.
func (n bare) Ready() bool {
	return n.try(`cd /var/lib/rancher/k3s/server/tls && [ -s /etc/rancher/k3s/k3s.yaml ] &&
		curl -fsS -m 5 --cacert server-ca.crt --cert client-admin.crt --key client-admin.key https://127.0.0.1:6443/readyz &&
		k3s kubectl --request-timeout 5s get --raw /readyz`).err == nil
}

func (n bare) kubectl(verb string, ref actions.Ref, flags ...string) result {
	args := []string{verb, strings.ToLower(ref.Kind.Name()), ref.Name, "--namespace=" + ref.Namespace, "--request-timeout=10s"}
	return n.with("", `k3s kubectl "$@"`, append(args, flags...)...)
}

func (n bare) Get(ref actions.Ref) (string, error) {
	r := n.kubectl("get", ref, "--ignore-not-found", "--output=json")
	return r.stdout, r.err
}

func (n bare) Create(ref actions.Ref) error { return n.kubectl("create", ref).err }
func (n bare) Delete(ref actions.Ref) error { return n.kubectl("delete", ref, "--wait=false").err }

func (n bare) Ask(r actions.Request) (string, error) {
	args := []string{"--request", r.Method, r.URL}
	for _, part := range []struct {
		flag, prefix string
		content      []byte
	}{{"cacert", "", r.TLS.Authority}, {"cert", "", r.TLS.Certificate}, {"key", "", r.TLS.Key}, {"data-binary", "@", r.Body}} {
		if file := "/run/request." + part.flag; len(part.content) > 0 {
			n.Write(file, string(part.content))
			args = append(args, "--"+part.flag, part.prefix+file)
		}
	}
	if r.TLS.Unverified {
		args = append(args, "--insecure")
	}
	for name, value := range r.Header {
		args = append(args, "--header", name+": "+value)
	}
	switch result := n.with("", `curl -sS -m 30 -o /run/answer -w '%{http_code}' "$@"`, args...); {
	case result.err != nil:
		return "", result.err
	case result.stdout == "401":
		return "", actions.ErrUnauthorized
	case !strings.HasPrefix(result.stdout, "2"):
		return "", fmt.Errorf("status %s: %s", result.stdout, n.Read("/run/answer"))
	}
	return n.Read("/run/answer"), nil
}

func (n bare) EtcdKeys(prefix string) ([]string, error) {
	r := n.with("", etcdctl+`ctl get --prefix --keys-only "$1"`, prefix)
	return strings.Fields(r.stdout), r.err
}

func (n bare) OverfillEtcd() {
	n.overfillEtcd()
	n.sh(etcdctl + `ctl compact --physical $(ctl endpoint status --write-out fields | sed -n 's/^"Revision" : //p')`)
}

// etcdctl defines the shell function ctl, for the node's own member.
const etcdctl = `ctl() {
	tls=/var/lib/rancher/k3s/server/tls/etcd
	/opt/lab/bin/etcdctl --endpoints https://127.0.0.1:2379 --cacert $tls/server-ca.crt --cert $tls/client.crt --key $tls/client.key "$@"
}
`

// overfillEtcd rewrites one key until the history has filled the quota.
func (n node) overfillEtcd() {
	n.t.Helper()
	n.sh(etcdctl + `head -c 1000000 /dev/zero | tr '\0' x >/run/ballast
		for _ in $(seq 200); do ctl put /ballast </run/ballast >/dev/null 2>&1 || ! ctl alarm list | grep NOSPACE || exit 0; done; exit 1`)
}

func (n bare) EtcdSnapshot(file string) error {
	return n.with("", etcdctl+`ctl snapshot save "$1"`, file).err
}

func (n bare) EtcdMove(address string) error {
	return n.with("", etcdctl+`id=$(ctl endpoint status | cut -d, -f2); ctl member update $id --peer-urls "https://$1:2380"`, address).err
}

func (n bare) AddAddress() string {
	address := strings.Replace(n.address, ".0.", ".0.1", 1)
	n.sh("ip address add " + address + "/24 dev eth0; ip route replace 10.77.0.0/24 dev eth0 src " + address) // etcd compares a caller's address with its certificate
	return address
}
