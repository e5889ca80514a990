package ignition_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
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

const (
	rke2Config = "server: https://10.0.0.1:9345\ntoken: s3cret\nprofile: cis\n"
	script     = "/etc/rke2-install.sh"
)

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

func content(t testing.TB, config types.Config, path string) string {
	return decode(t, find(t, config, path).Contents)
}

func parse(t testing.TB, manifest string) ignition.Spec {
	t.Helper()
	spec, _, err := ignition.ParseSpec([]byte(manifest))
	require.NoError(t, err)
	return spec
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
	n.Spec = parse(t, sample(t, "worker.yaml"))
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
		ignition.File{Path: "/a", Content: "aGVs\nbG8=\n", Encoding: "base64", Permissions: "640", Owner: "ops: 42"},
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
		"names no RKE2 release":        func(n *node) { n.Version = "" },
		"RKE2 config file: is empty":   func(n *node) { n.Config = []byte{} },
		"line 1: want a mapping":       func(n *node) { n.Config = []byte("token=s3cret") },
		"larger than the limit":        func(n *node) { n.Config = bytes.Repeat([]byte("#"), ignition.MaxInput+1) },
		"server-ca.crt":                func(n *node) { n.Authorities = fstest.MapFS{} },
		`format "talos"`:               func(n *node) { n.Spec.AgentConfig.Format = "talos" },
		`nodeTaints "a=b"`:             func(n *node) { n.Spec.AgentConfig.NodeTaints = []string{"a=b"} },
		"preRKE2Commands[1]: is not":   func(n *node) { n.Spec.PreRKE2Commands = []string{"a", "echo 'b"} },
		`cisProfile "false"`:           func(n *node) { n.Spec.AgentConfig.CISProfile = "false" },
		"want a host name":             func(n *node) { n.Spec.AgentConfig.NTP.Servers = []string{"a\nallow all"} },
		"NUL":                          func(n *node) { n.Spec.PostRKE2Commands = []string{"a\x00"} },
		"want an absolute path":        files(ignition.File{Path: "etc/x"}),
		"/x: this path is written":     files(ignition.File{Path: "/x"}, ignition.File{Path: "/x"}),
		"to change a generated file":   files(ignition.File{Path: "/etc/rke2-install.sh"}),
		`encoding "gzip+base64"`:       files(ignition.File{Path: "/x", Encoding: "gzip+base64"}),
		"content: illegal base64 data": files(ignition.File{Path: "/x", Encoding: "base64", Content: "?"}),
		`permissions "0648"`:           files(ignition.File{Path: "/x", Permissions: "0648"}),
		`permissions "14755"`:          files(ignition.File{Path: "/x", Permissions: "14755"}),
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
	n.Config = nil
	n.Spec.AgentConfig = ignition.AgentConfig{Format: "cloud-config", AirGappedChecksum: strings.Repeat("0", 64)}
	_, warnings := generate(t, n)
	assert.Regexp(t, "airGapped is not set.*output is Ignition.*no server.*no token", strings.Join(warnings, " "))
}

// The .ign files are the first release's output for these inputs.
func TestGenerate_SameAsTheFirstRelease(t *testing.T) {
	for _, c := range []struct {
		output, manifest, butane string
		role                     ignition.Role
	}{
		{"worker", "worker.yaml", "extra.bu", ignition.Worker},
		{"init", "released/options.yaml", "", ignition.Init},
		{"server", "released/by-hand.yaml", "every-section.bu", ignition.Server},
	} {
		n := ignition.Node{Role: c.role, Version: "v1.34.1+rke2r1", Config: []byte(sample(t, "released/config.yaml")), Authorities: placeholders()}
		n.Spec = parse(t, sample(t, c.manifest))
		if c.butane != "" {
			n.Spec.AgentConfig.AdditionalUserData = ignition.UserData{Config: sample(t, c.butane), Strict: true}
		}
		got, _, err := ignition.Generate(n)
		require.NoError(t, err)
		assert.Equal(t, meaning(t, sample(t, "released/"+c.output+".ign")), meaning(t, string(got)), c.output)
	}
}

// meaning returns a config's JSON with every data URL decoded, and without empty strings for compression.
func meaning(t *testing.T, config string) string {
	config = strings.ReplaceAll(config, `"compression":"",`, "")
	return regexp.MustCompile(`"data:[^"]*"`).ReplaceAllStringFunc(strings.TrimSpace(config), func(quoted string) string {
		var url string
		require.NoError(t, json.Unmarshal([]byte(quoted), &url))
		return "\n" + decode(t, types.Resource{Source: &url}) + "\n"
	})
}

func TestGenerate_Permissions(t *testing.T) {
	for permissions, want := range map[string]int{
		"": 0o644, "0": 0, "0640": 0o640, "0o640": 0o640, "0x1a0": 0o640, "0420": 0o420,
		"644": 0o644, "400": 0o400, "440": 0o440, "444": 0o444, "555": 0o555, "600": 0o600, "755": 0o755,
		"420": 0o644, "384": 0o600, "493": 0o755, "256": 0o400,
		"4755": 0o4755, "04755": 0o4755, "2755": 0o2755, "1777": 0o1777,
	} {
		n := newNode(ignition.Worker)
		n.Spec.Files = []ignition.File{{Path: "/opt/my tool", Permissions: permissions}}
		config, warnings := generate(t, n)
		assert.Empty(t, warnings, permissions)
		assert.Equal(t, want, *find(t, config, "/opt/my tool").Mode, permissions)
		assert.Equal(t, want > 0o777, strings.Contains(content(t, config, script), fmt.Sprintf("chmod %o '/opt/my tool'\n", want)), permissions)
	}

	n := withButane("storage: {files: [{path: /b, mode: 0755}]}", true)
	n.Spec.Files = []ignition.File{{Path: "/a", Permissions: "500"}, {Path: "/b", Permissions: "4755"}}
	config, warnings := generate(t, n)
	assert.Regexp(t, "read as 0500, where the provider reads 0764", warnings)
	assert.NotContains(t, content(t, config, script), "chmod", "the Butane's mode wins")
}

// FuzzGenerate holds that whatever is accepted gives a config that Ignition accepts.
func FuzzGenerate(f *testing.F) {
	f.Add(sample(f, "worker.yaml"), sample(f, "extra.bu"))
	f.Add(sample(f, "cluster.yaml")+"---\n"+sample(f, "secrets.yaml"), sample(f, "every-section.bu"))
	f.Fuzz(func(t *testing.T, manifest, butane string) {
		n := newNode(ignition.Server)
		n.Spec, _, _ = ignition.Select(ignition.Choice{Role: n.Role}, ignition.Manifest{Text: []byte(manifest)})
		n.Spec.AgentConfig.AdditionalUserData.Config = butane
		if _, _, err := ignition.Generate(n); err == nil {
			generate(t, n)
		}
	})
}
