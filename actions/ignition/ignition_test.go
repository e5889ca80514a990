package ignition_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vincent-petithory/dataurl"

	"github.com/nodefsm/nodefsm/actions/ignition"
)

const rke2Config = "server: https://10.0.0.1:9345\ntoken: s3cret\nprofile: cis\n"

func newNode(role ignition.Role) ignition.Node {
	return ignition.Node{Role: role, Version: "v1.34.1+rke2r1", Config: []byte(rke2Config)}
}

func sample(t testing.TB, name string) string {
	content, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(content)
}

// placeholders returns authorities whose files hold their own names.
func placeholders() fstest.MapFS {
	dir := fstest.MapFS{}
	for _, name := range []string{"server-ca", "client-ca", "etcd/peer-ca", "etcd/server-ca"} {
		dir[name+".crt"], dir[name+".key"] = &fstest.MapFile{Data: []byte(name + ".crt")}, &fstest.MapFile{Data: []byte(name + ".key")}
	}
	return dir
}

// generate returns what Ignition's own parser makes of a node's config.
func generate(t testing.TB, n ignition.Node) (types.Config, []string) {
	t.Helper()
	raw, warnings, err := ignition.Generate(n)
	require.NoError(t, err)
	config, report, err := v3_3.Parse(raw)
	require.NoError(t, err, report.String())
	return config, warnings
}

func decode(t testing.TB, r types.Resource) string {
	url, err := dataurl.DecodeString(*r.Source)
	require.NoError(t, err)
	return string(url.Data)
}

func find(t testing.TB, config types.Config, path string) types.File {
	for _, f := range config.Storage.Files {
		if f.Path == path {
			return f
		}
	}
	require.Fail(t, "no file "+path)
	return types.File{}
}

func listing(config types.Config) (lines []string) {
	for _, f := range config.Storage.Files {
		lines = append(lines, fmt.Sprintf("%s %o %t", f.Path, *f.Mode, *f.Overwrite))
	}
	for _, u := range config.Systemd.Units {
		lines = append(lines, fmt.Sprintf("%s %t", u.Name, *u.Enabled))
	}
	return lines
}

func TestGenerate_SampleWorker(t *testing.T) {
	n := newNode(ignition.Worker)
	var err error
	n.Spec, _, err = ignition.ParseSpec([]byte(sample(t, "worker.yaml")))
	require.NoError(t, err)
	config, warnings := generate(t, n)

	assert.Empty(t, warnings)
	assert.Equal(t, "3.3.0", config.Ignition.Version)
	assert.Equal(t, []string{
		"/etc/ssh/sshd_config.d/010-rke2.conf 600 true", "/etc/sysctl.d/80-inotify.conf 644 true",
		"/etc/rancher/rke2/config.yaml 640 true", "/etc/rke2-install.sh 700 true", "/etc/chrony.conf 644 true",
		"rke2-install.service true", "chronyd.service true",
	}, listing(config))
	assert.Equal(t, rke2Config, decode(t, find(t, config, "/etc/rancher/rke2/config.yaml").Contents))
	assert.Contains(t, decode(t, find(t, config, "/etc/chrony.conf").Contents), "server time1.example.com\nserver time2.example.com\n")
	assert.Contains(t, *config.Systemd.Units[0].Contents, "ConditionPathExists=!/etc/cluster-api/bootstrap-success.complete")

	n.Spec.AgentConfig.NTP.Enabled = new(false)
	config, _ = generate(t, n)
	assert.NotContains(t, strings.Join(listing(config), " "), "chrony")
}

func TestGenerate_OnlyInitGetsAuthorities(t *testing.T) {
	for role, files := range map[ignition.Role]int{ignition.Init: 11, ignition.Server: 3, ignition.Worker: 3} {
		n := newNode(role)
		n.Authorities = placeholders()
		config, warnings := generate(t, n)
		assert.Len(t, config.Storage.Files, files)
		if role != ignition.Init {
			assert.Contains(t, warnings[0], "left out")
			continue
		}
		assert.Contains(t, warnings[0], "server-ca.crt and .key are not a usable pair")
		assert.Subset(t, listing(config), []string{
			"/var/lib/rancher/rke2/server/tls/etcd/peer-ca.crt 640 true", "/var/lib/rancher/rke2/server/tls/etcd/peer-ca.key 600 true",
		})
		assert.Equal(t, "client-ca.key", decode(t, find(t, config, "/var/lib/rancher/rke2/server/tls/client-ca.key").Contents))
	}
}

func TestGenerate_FilesKeepEveryByte(t *testing.T) {
	n := newNode(ignition.Worker)
	contents := []string{"", "\tleading tab", "no newline", "three\n\n\n", "a: 'b'\r\n{{.}} %s \x00\xff"}
	for i, content := range contents {
		n.Spec.Files = append(n.Spec.Files, ignition.File{Path: fmt.Sprint("/f", i), Content: content})
	}
	n.Spec.Files = append(n.Spec.Files,
		ignition.File{Path: "/a", Content: "aGVs\nbG8=\n", Encoding: "base64", Permissions: "640", Owner: "ops:42"},
		ignition.File{Path: "/b", Owner: ":wheel"})
	config, _ := generate(t, n)

	for i, content := range contents {
		assert.Equal(t, content, decode(t, find(t, config, fmt.Sprint("/f", i)).Contents))
	}
	a, b := find(t, config, "/a"), find(t, config, "/b")
	assert.Equal(t, "hello", decode(t, a.Contents))
	assert.Equal(t, 0o640, *a.Mode)
	assert.Equal(t, types.Node{Path: "/a", Overwrite: new(true), User: types.NodeUser{Name: new("ops")}, Group: types.NodeGroup{ID: new(42)}}, a.Node)
	assert.Equal(t, types.Node{Path: "/b", Overwrite: new(true), Group: types.NodeGroup{Name: new("wheel")}}, b.Node)
}

func TestGenerate_Gzip(t *testing.T) {
	n := newNode(ignition.Server)
	plain, _, err := ignition.Generate(n)
	require.NoError(t, err)
	n.Spec.GzipUserData = true
	outer, _ := generate(t, n)

	assert.Empty(t, outer.Storage.Files)
	assert.Equal(t, "gzip", *outer.Ignition.Config.Replace.Compression)
	r, err := gzip.NewReader(strings.NewReader(decode(t, outer.Ignition.Config.Replace)))
	require.NoError(t, err)
	inner, err := io.ReadAll(r)
	require.NoError(t, err)
	assert.Equal(t, plain, inner)
}

func TestGenerate_RefusesShellCharacters(t *testing.T) {
	digits := strings.Repeat("a", 63)
	for _, c := range " \t\n'\"`$\\;&|<>()*?[]{}#~!=/" {
		n := newNode(ignition.Worker)
		n.Version += string(c)
		_, _, err := ignition.Generate(n)
		assert.ErrorContains(t, err, "version", "%q", c)

		for _, checksum := range []string{string(c), digits + string(c), digits + "a" + string(c)} {
			n = newNode(ignition.Worker)
			n.Spec.AgentConfig.AirGappedChecksum = checksum
			_, _, err = ignition.Generate(n)
			assert.ErrorContains(t, err, "airGappedChecksum", "%q", checksum)
		}
	}
}

func TestGenerate_BadInput(t *testing.T) {
	type node = ignition.Node
	files := func(f ...ignition.File) func(*node) { return func(n *node) { n.Spec.Files = f } }
	for want, spoil := range map[string]func(*node){
		`role "agent"`:                 func(n *node) { n.Role = "agent" },
		`OS "plan9"`:                   func(n *node) { n.OS = "plan9" },
		`version ""`:                   func(n *node) { n.Version = "" },
		"RKE2 config file: is empty":   func(n *node) { n.Config = nil },
		"line 1: want a mapping":       func(n *node) { n.Config = []byte("token=s3cret") },
		"larger than the limit":        func(n *node) { n.Config = bytes.Repeat([]byte("#"), ignition.MaxInput+1) },
		"server-ca.crt":                func(n *node) { n.Authorities = fstest.MapFS{} },
		"only ignition":                func(n *node) { n.Spec.AgentConfig.Format = "cloud-config" },
		`cisProfile "false"`:           func(n *node) { n.Spec.AgentConfig.CISProfile = "false" },
		"not a host name":              func(n *node) { n.Spec.AgentConfig.NTP.Servers = []string{"a\nallow all"} },
		"NUL":                          func(n *node) { n.Spec.PostRKE2Commands = []string{"a\x00"} },
		"want an absolute path":        files(ignition.File{Path: "etc/x"}),
		`files[1] "/x": this path is`:  files(ignition.File{Path: "/x"}, ignition.File{Path: "/x"}),
		"to change a generated file":   files(ignition.File{Path: "/etc/rke2-install.sh"}),
		`encoding "gzip+base64"`:       files(ignition.File{Path: "/x", Encoding: "gzip+base64"}),
		"content: illegal base64 data": files(ignition.File{Path: "/x", Encoding: "base64", Content: "?"}),
		`permissions "0648"`:           files(ignition.File{Path: "/x", Permissions: "0648"}),
		`permissions "4755"`:           files(ignition.File{Path: "/x", Permissions: "4755"}),
		`owner "a:b:c"`:                files(ignition.File{Path: "/x", Owner: "a:b:c"}),
	} {
		n := newNode(ignition.Init)
		spoil(&n)
		_, _, err := ignition.Generate(n)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestGenerate_WarnsOfSettingsWithoutEffect(t *testing.T) {
	n := newNode(ignition.Worker)
	n.Config = []byte("token: x")
	n.Spec.AgentConfig = ignition.AgentConfig{CISProfile: "cis", AirGappedChecksum: strings.Repeat("0", 64)}
	_, warnings := generate(t, n)
	assert.Regexp(t, "no server.*no profile.*airGapped is not set", strings.Join(warnings, " "))
}

func TestParseSpec(t *testing.T) {
	const head = "kind: RKE2Config\nspec:\n  "
	spec, warnings, err := ignition.ParseSpec([]byte(head + "files: [{path: /x, permissions: 0640, content: 1.10}]\n  agentConfig: {nodeLabels: [a=b]}\n---\n"))
	require.NoError(t, err)
	assert.Equal(t, []ignition.File{{Path: "/x", Permissions: "0640", Content: "1.10"}}, spec.Files)
	assert.Equal(t, []string{"line 4: spec.agentConfig.nodeLabels: ignored; set it in RKE2's config file, or add a file"}, warnings)

	for manifest, want := range map[string]string{
		"":                                      "is empty",
		"kind: Pod":                             `kind is "Pod"`,
		head + "preRke2Commands: [a]":           "line 3: spec.preRke2Commands: unknown field",
		head + "preRKE2Commands: a":             "want a list",
		head + "preRKE2Commands: [echo a: b]":   "spec.preRKE2Commands[0]: want text",
		head + "preRKE2Commands:\n  - # note":   "[0]: is empty",
		head + "gzipUserData: maybe":            "want true or false",
		head + "files: [{contentFrom: {}}]":     "give the content itself",
		head + "files: []\n  files: []":         "already defined",
		head + "files: []\n---\nkind: Secret\n": "line 5: a second YAML document",
	} {
		_, _, err := ignition.ParseSpec([]byte(manifest))
		assert.ErrorContains(t, err, want)
	}
}

func TestParseSpec_AsWindowsSavesIt(t *testing.T) {
	clean := sample(t, "worker.yaml")
	want, _, err := ignition.ParseSpec([]byte(clean))
	require.NoError(t, err)
	got, _, err := ignition.ParseSpec([]byte("\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

// FuzzGenerate holds that whatever is accepted gives a config that Ignition accepts.
func FuzzGenerate(f *testing.F) {
	f.Add(sample(f, "worker.yaml"), sample(f, "extra.bu"))
	f.Fuzz(func(t *testing.T, manifest, butane string) {
		n := newNode(ignition.Worker)
		n.Spec, _, _ = ignition.ParseSpec([]byte(manifest))
		n.Spec.AgentConfig.AdditionalUserData.Config = butane
		if _, _, err := ignition.Generate(n); err == nil {
			generate(t, n)
		}
	})
}
