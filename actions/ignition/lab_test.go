//go:build lab

package ignition_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/ignition"
)

const artifactList = "0123  rke2.linux-amd64.tar.gz\n"

func listChecksum() string { return fmt.Sprintf("%X", sha256.Sum256([]byte(artifactList))) }

func program(t *testing.T, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	require.NoError(t, cmd.Err, "make lab-deps installs it")
	return cmd
}

func TestIgnitionValidate_EveryRoleAndOption(t *testing.T) {
	validate := func(config []byte) (string, error) {
		cmd := program(t, "ignition-validate", "-")
		cmd.Stdin = strings.NewReader(string(config))
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	_, err := validate([]byte(`{"ignition":{"version":"3.3.0"},"storage":{"files":[{"path":"x"}]}}`))
	require.Error(t, err, "the validator can fail")

	for _, role := range []ignition.Role{ignition.Init, ignition.Server, ignition.Worker} {
		config, _, err := ignition.Generate(clusterNode(t, role))
		require.NoError(t, err)
		out, err := validate(config)
		require.NoError(t, err, out)
		require.Empty(t, out, role)
	}

	worker := parse(t, sample(t, "worker.yaml"))
	options := []func(*ignition.Node){
		func(n *ignition.Node) { n.Spec = worker },
		func(n *ignition.Node) { n.Authorities = placeholders() },
		func(n *ignition.Node) { n.Spec.AgentConfig.AirGapped = true },
		func(n *ignition.Node) { n.Spec.AgentConfig.AirGappedChecksum = listChecksum() },
		func(n *ignition.Node) { n.Spec.AgentConfig.CISProfile = "cis" },
		func(n *ignition.Node) { n.Spec.GzipUserData = true },
		func(n *ignition.Node) { n.OS = ignition.OtherOS },
	}
	for _, role := range []ignition.Role{ignition.Init, ignition.Server, ignition.Worker} {
		for _, butane := range []string{"", "variant: flatcar", sample(t, "extra.bu"), sample(t, "every-section.bu")} {
			for chosen := range 1 << len(options) {
				n := newNode(role)
				for i, option := range options {
					if chosen>>i&1 == 1 {
						option(&n)
					}
				}
				n.Spec.AgentConfig.AdditionalUserData = ignition.UserData{Config: butane, Strict: true}
				config, _, err := ignition.Generate(n)
				require.NoError(t, err)
				out, err := validate(config)
				require.NoError(t, err, out)
				require.Empty(t, out, "%s, options %b", role, chosen)
			}
		}
	}
}

// host is the root of a machine that Ignition has provisioned, with stand-ins
// for the RKE2 artifacts and for the programs that would change a system.
type host struct {
	t    *testing.T
	root string
}

func provision(t *testing.T, n ignition.Node) host {
	h := host{t, t.TempDir()}
	config, _ := generate(t, n)
	for _, f := range config.Storage.Files {
		h.write(f.Path, decode(t, f.Contents), os.FileMode(*f.Mode).Perm())
	}
	for name := range strings.FieldsSeq("curl systemctl getenforce setenforce restorecon getent groupadd useradd sysctl sync before after") {
		h.write("/run/bin/"+name, sample(t, "stand-in.sh"), 0o755)
	}
	h.write("/opt/install.sh", `echo install $(env | grep ^INSTALL_ | sort) "$@" >>/run/calls`, 0o644)
	h.write("/opt/rke2-artifacts/sha256sum-amd64.txt", artifactList, 0o644)
	return h
}

func (h host) write(name, content string, mode os.FileMode) {
	require.NoError(h.t, os.MkdirAll(filepath.Dir(h.root+name), 0o755))
	require.NoError(h.t, os.WriteFile(h.root+name, []byte(content), mode))
}

func (h host) read(name string) string {
	content, _ := os.ReadFile(h.root + name)
	return string(content)
}

// install runs the script with no network, seeing only the root and a read-only
// /usr. It checks that the sentinels are there exactly if the script succeeds.
func (h host) install(env ...string) (calls []string, ok bool) {
	h.write("/run/calls", "", 0o644)
	args := strings.Fields(`--unshare-all --die-with-parent --cap-drop ALL --ro-bind /usr /usr --tmpfs /usr/share --tmpfs /usr/local
		--symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --dev /dev --chdir /`)
	for _, dir := range []string{"/etc", "/opt", "/run"} {
		args = append(args, "--bind", h.root+dir, dir)
	}
	cmd := program(h.t, "bwrap", append(args, "/etc/rke2-install.sh")...)
	cmd.Env = append([]string{"PATH=/run/bin:/usr/bin"}, env...)
	out, err := cmd.CombinedOutput()
	require.NotContains(h.t, string(out), "bwrap:")
	sentinel := map[bool]string{true: "success\n"}[err == nil]
	assert.Equal(h.t, sentinel, h.read("/run/cluster-api/bootstrap-success.complete"), "%s", out)
	assert.Equal(h.t, sentinel, h.read("/etc/cluster-api/bootstrap-success.complete"))
	return strings.FieldsFunc(h.read("/run/calls"), func(r rune) bool { return r == '\n' }), err == nil
}

func TestScript_RolesOnlineAndAirGapped(t *testing.T) {
	const (
		curl, version = "curl -sfL https://get.rke2.io", "INSTALL_RKE2_VERSION=v1.34.1+rke2r1"
		local         = "install INSTALL_RKE2_ARTIFACT_PATH=/opt/rke2-artifacts"
		server, agent = "systemctl enable --now rke2-server.service", "systemctl enable --now rke2-agent.service"
	)
	for _, c := range []struct {
		role      ignition.Role
		airGapped bool
		want      []string
	}{
		{ignition.Init, false, []string{curl, "install " + version + " server", server}},
		{ignition.Server, false, []string{curl, "install " + version + " server", server}},
		{ignition.Worker, false, []string{curl, "install INSTALL_RKE2_TYPE=agent " + version, agent}},
		{ignition.Init, true, []string{local, server}},
		{ignition.Server, true, []string{local, server}},
		{ignition.Worker, true, []string{local + " INSTALL_RKE2_TYPE=agent", agent}},
	} {
		n := newNode(c.role)
		n.Spec.AgentConfig.AirGapped = c.airGapped
		n.Spec.PreRKE2Commands = []string{"shared='a  b'", "cat >/dev/null <<END\nx\nEND", "before # note"}
		n.Spec.PostRKE2Commands = []string{`after "$shared"`}
		calls, ok := provision(t, n).install()
		assert.True(t, ok)
		assert.Equal(t, append(append([]string{"before"}, c.want...), "after a  b", "sync"), calls)
	}
}

func TestScript_FailureStopsItAndARerunFinishes(t *testing.T) {
	n := newNode(ignition.Worker)
	n.Spec.PreRKE2Commands, n.Spec.PostRKE2Commands = []string{"before"}, []string{"after"}
	for _, failing := range []string{"before", "curl", "systemctl", "after"} {
		h := provision(t, n)
		calls, ok := h.install("FAIL=" + failing)
		assert.False(t, ok)
		assert.Regexp(t, "^"+failing, calls[len(calls)-1])
		calls, ok = h.install()
		assert.True(t, ok)
		assert.Contains(t, calls, "after")
	}
}

func TestScript_SpecialModeAndHereDocument(t *testing.T) {
	n := newNode(ignition.Worker)
	n.Spec.Files = []ignition.File{{Path: "/opt/it's shared", Permissions: "1755"}}
	n.Spec.PreRKE2Commands = []string{"cat >/etc/note <<END", "one", "two", "END", `before \`, "continued"}
	h := provision(t, n)
	calls, ok := h.install()
	require.True(t, ok)
	assert.Equal(t, "before continued", calls[0])
	assert.Equal(t, "one\ntwo\n", h.read("/etc/note"))
	info, err := os.Stat(h.root + "/opt/it's shared")
	require.NoError(t, err)
	assert.Equal(t, os.ModeSticky|0o755, info.Mode())
}

func TestScript_Checksum(t *testing.T) {
	n := newNode(ignition.Server)
	n.Spec.AgentConfig = ignition.AgentConfig{AirGapped: true, AirGappedChecksum: listChecksum()}
	_, ok := provision(t, n).install()
	assert.True(t, ok)

	for name, spoil := range map[string]func(host){
		"altered": func(h host) { h.write("/opt/rke2-artifacts/sha256sum-amd64.txt", "other", 0o644) },
		"second":  func(h host) { h.write("/opt/rke2-artifacts/sha256sum-arm64.txt", "other", 0o644) },
		"missing": func(h host) { require.NoError(t, os.Remove(h.root+"/opt/rke2-artifacts/sha256sum-amd64.txt")) },
	} {
		h := provision(t, n)
		spoil(h)
		calls, ok := h.install()
		assert.False(t, ok, name)
		assert.Empty(t, calls, name)
	}

	n.Spec.AgentConfig = ignition.AgentConfig{AirGappedChecksum: strings.Repeat("0", 64)}
	_, ok = provision(t, n).install()
	assert.True(t, ok, "ignored unless air-gapped")
}

func TestScript_LeavesSELinuxAsItWas(t *testing.T) {
	const relabel, start = "restorecon -i /etc/systemd/system/rke2-agent.service", "systemctl enable --now rke2-agent.service"
	for env, want := range map[string][]string{
		"SELINUX=":                         {start, "sync"},
		"SELINUX=Disabled":                 {start, "sync"},
		"SELINUX=Permissive":               {relabel, start, "sync"},
		"SELINUX=Enforcing":                {"setenforce 0", relabel, start, "setenforce 1", "sync"},
		"SELINUX=Enforcing FAIL=systemctl": {"setenforce 0", relabel, start, "setenforce 1"},
	} {
		calls, _ := provision(t, newNode(ignition.Worker)).install(strings.Fields(env)...)
		assert.Equal(t, want, calls[2:], env)
	}
}

func TestScript_CIS(t *testing.T) {
	n := newNode(ignition.Init)
	n.Spec.AgentConfig = ignition.AgentConfig{AirGapped: true, CISProfile: "cis"}
	h := provision(t, n)
	calls, ok := h.install()
	assert.False(t, ok, "the release has no kernel settings")
	assert.Regexp(t, "^install .*;groupadd .*etcd;useradd --system .*etcd$", strings.Join(calls, ";"))

	h.write("/opt/rke2/share/rke2/rke2-cis-sysctl.conf", "kernel.panic=10\n", 0o644)
	calls, ok = h.install("ETCD_EXISTS=1")
	assert.True(t, ok)
	assert.Equal(t, []string{"sysctl -p /etc/sysctl.d/90-rke2-cis.conf", "systemctl enable --now rke2-server.service", "sync"}, calls[1:])
	assert.Equal(t, "kernel.panic=10\n", h.read("/etc/sysctl.d/90-rke2-cis.conf"))
}
