package conformance

import (
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func launcher(s server) {
	s.configure("token: [unclosed")
	version, err := s.Run("--version")
	require.NoError(s.t, err, "--version reads no configuration")
	assert.Regexp(s.t, `^k3s version v1\.\d+\.\d+\+k3s\d+ \([0-9a-f]{8}\)\ngo version `, version)
	assert.False(s.t, s.Exists(current), "--version unpacks nothing")

	_, err = s.Run("token", "rotate", "--token", "any")
	assert.ErrorContains(s.t, err, "yaml", "bad YAML stops more than the server")
	s.refuse(1, "")

	s.configure()
	_, _ = s.Run("check-config")
	for _, program := range []string{"containerd", "containerd-shim-runc-v2", "runc"} {
		assert.True(s.t, s.Exists(current+"/bin/"+program), "check-config unpacks %s", program)
	}
	s.RemoveAll(current)
	_, _ = s.Run("check-config")
	assert.False(s.t, s.Exists(current), "a bundle that is there is not linked again")
}

func images(s server) {
	const mine = "docker.io/lfedge/eve-external-boot-image:mine"
	ctr := func(args ...string) (string, error) {
		return s.Run(append([]string{"ctr", "-a", "/run/containerd-user/containerd.sock", "-n", "k8s.io", "images"}, args...)...)
	}
	must := func(args ...string) []string {
		s.t.Helper()
		out, err := ctr(args...)
		require.NoError(s.t, err)
		return strings.Fields(out)
	}
	s.prepare()
	s.await("containerd", func() bool {
		_, err := ctr("list", "-q")
		return err == nil
	})
	must("import", "/etc/external-boot-image.tar")
	imported := must("list", "-q")
	require.NotEmpty(s.t, imported)
	require.Contains(s.t, imported[0], "eve-external-boot-image:")

	must("tag", imported[0], mine)
	_, err := ctr("tag", imported[0], mine)
	assert.ErrorContains(s.t, err, "already exists")
	must("tag", "--force", imported[0], mine)
	must("rm", imported[0])
	assert.Contains(s.t, must("list", "-q"), mine)
	assert.NotContains(s.t, must("list", "-q"), imported[0])
}

// configuration watches the merged settings through the Node's name, and
// through which manifests are disabled.
func configuration(s server) {
	s.Write(dropIns+".hidden.yaml", "token: hidden-password\n")
	s.Write(dropIns+"10-first.yaml", "node-name: early\ndisable: [replaced]\nno-such-key: 1\n")
	s.Write(dropIns+"20-second.YML", "node-name: repeated\nnode-name: late\ndisable: listed\n")
	s.Write(dropIns+"30-third.yaml", "disable+: appended\n")
	s.Write(dropIns+"40-other.yaml.bak", "node-name: suffix\n")
	s.Write(dropIns+"50-directory.yaml/inner.yaml", "node-name: nested\n")
	for _, name := range []string{"appended", "listed", "replaced"} {
		s.writeManifest(name+".yaml", name)
	}
	s.prepare()
	s.serve()

	s.awaitReadyNode("late")
	assert.Equal(s.t, s.fullToken("hidden-password"), s.Read(tokenFile))
	s.awaitObject(configMap("replaced"), true)
	assert.False(s.t, s.has(configMap("appended")))
	assert.False(s.t, s.has(configMap("listed")))
}
