package config_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/cli/internal/config"
	"github.com/nodefsm/nodefsm/runner/node"
)

const linuxSample = `profile: linux
cluster:
  role: agent
  address: https://k3s.example:443/
  tokenFile: /etc/nodefsm/token
  dropObjects: true
versions:
  longhorn: v1.9.1
addOns:
  longhorn: true
manifests:
  - path: /etc/nodefsm/shop.yaml
`

func TestRead_ALinuxHostsWish_HoweverTheFileIsSaved(t *testing.T) {
	kind, want := node.Linux(node.LinuxOptions{}).Kind(), actions.LinuxSettings()
	want.Cluster = actions.ClusterSettings{Role: actions.AsAgent, Address: "https://k3s.example:443/", TokenFile: "/etc/nodefsm/token", DropObjects: true}
	want.Versions.Longhorn, want.AddOns.Longhorn, want.Manifests = "v1.9.1", true, []actions.ManifestSource{{Path: "/etc/nodefsm/shop.yaml"}}
	for _, text := range []string{
		linuxSample, "\uFEFF# the shop\r\n" + strings.ReplaceAll(linuxSample, "\n", "\r\n"), strings.ReplaceAll(linuxSample, "\n", "  # why\n\n"),
		"---\n" + strings.ReplaceAll(linuxSample, "true", "yes"), printed(t, config.Config{Profile: "linux", Settings: want}),
	} {
		got, err := config.Read("f.yaml", strings.NewReader(text), kind)
		require.NoError(t, err, text)
		assert.Equal(t, printed(t, config.Config{Settings: want}), printed(t, config.Config{Settings: got.Settings}), text)
		assert.Equal(t, "linux", config.ProfileOf(strings.NewReader(text)), text)
	}
}

func TestRead_RefusesWhatALinuxHostCannotFollow(t *testing.T) {
	kind, digest := node.Linux(node.LinuxOptions{}).Kind(), strings.Repeat("a", 64)
	joins := func(role, address string) string {
		return "cluster: {role: " + role + ", tokenFile: /token, address: '" + address + "'}"
	}
	for text, want := range map[string]string{
		"cluster: {role: worker}":                            "cluster.role: want standalone, founder, server or agent",
		"cluster: {leave: true}":                             `cluster.leave: a node that leaves needs "role: standalone"`,
		"cluster: {role: server, tokenFile: /token}":         "cluster.role: a server needs cluster.address and cluster.tokenFile",
		"cluster: {role: agent, address: 192.0.2.1}":         "agent needs cluster.address and cluster.tokenFile",
		"cluster: {role: founder, tokenFile: token}":         `cluster.tokenFile: "token" is not an absolute path`,
		"cluster: {token: secret}":                           `unknown key "token"`,
		joins("server", "k3s.example"):                       "cluster.address: want an IP address",
		joins("server", "192.0.2.1:443"):                     "cluster.address: want an IP address",
		joins("agent", "http://192.0.2.1"):                   "cluster.address: want the address of a server",
		joins("agent", "https://user:secret@192.0.2.1"):      "cluster.address: want the address of a server",
		"addOns: {multus: true}":                             "addOns.multus: give its release in versions.multus",
		"addOns: {kubevirt: true}":                           "addOns.kubevirt: give its release in versions.kubevirt",
		"addOns: {cdi: true}":                                "addOns.cdi: give its release in versions.cdi",
		"addOns: {longhorn: true}":                           "addOns.longhorn: give its release in versions.longhorn",
		"versions: {multus: latest}":                         "versions.multus: ",
		"urls: {multus: nowhere}":                            "urls.multus: ",
		"addOns: {descheduler: true}":                        "addOns.descheduler: the linux profile has no such setting",
		"maintenance: {reboot: true}":                        "maintenance.reboot: the linux profile has no such setting",
		"versions: {components: 2}":                          "versions.components: the linux profile has no such setting",
		"manifests: [{}]":                                    "manifests.0: want a path, or else a url with its sha256",
		"manifests: [{path: /a, url: 'https://a.example'}]":  "manifests.0: want a path, or else",
		"manifests: [{path: /a, sha256: " + digest + "}]":    "manifests.0: want a path, or else",
		"manifests: [{path: /a}, {path: b}]":                 `manifests.1.path: "b" is not an absolute path`,
		"manifests: [{url: 'https://a.example/a'}]":          "manifests.0.sha256: want the 64 hex digits",
		"manifests: [{url: a.yaml, sha256: " + digest + "}]": "manifests.0.url: ",
	} {
		_, err := config.Read("f.yaml", strings.NewReader("profile: linux\n"+text), kind)
		if assert.ErrorContains(t, err, want, text) {
			assert.Regexp(t, `^f\.yaml:2: `, err.Error())
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestRead_RefusesAnotherProfilesFile(t *testing.T) {
	for _, text := range []string{"", "profile: eve"} {
		_, err := config.Read("f.yaml", strings.NewReader(text), node.Linux(node.LinuxOptions{}).Kind())
		assert.ErrorContains(t, err, `want "profile: linux"`, text)
	}
	_, err := reader()(linuxSample)
	for _, want := range []string{"f.yaml:1: profile: want", "cluster: the eve profile has no such", "manifests: the eve profile has no such"} {
		assert.ErrorContains(t, err, want)
	}
}
