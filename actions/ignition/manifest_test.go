package ignition_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/nodefsm/nodefsm/actions/ignition"
)

const head = "kind: RKE2Config\nspec:\n  "

func TestParseSpec_RoleFollowsTheKind(t *testing.T) {
	const spec, server, agent = "spec: {preRKE2Commands: [mine]}", "now rke2-server", "now rke2-agent"
	for manifest, want := range map[string]string{
		"kind: RKE2Config\n" + spec:                                        agent,
		"kind: RKE2ConfigTemplate\nspec: {template: {" + spec + "}}":       agent,
		"kind: RKE2ControlPlane\n" + spec:                                  server,
		"kind: RKE2ControlPlaneTemplate\nspec: {template: {" + spec + "}}": server,

		"kind: RKE2Config\nmetadata: {labels: {cluster.x-k8s.io/control-plane: ''}}\n" + spec: server,
	} {
		n := newNode("")
		n.Spec = parse(t, "---\n# nothing\n---\nkind: Namespace\n---\n"+manifest+"\n---\n")
		config, _ := generate(t, n)
		assert.Regexp(t, "(?s)\nmine\n.*"+want, content(t, config, script), manifest)
	}

	n := ignition.Node{Version: "v1", Authorities: placeholders(), Spec: parse(t, "kind: RKE2ControlPlane")}
	founder, _ := generate(t, n)
	n.Config = []byte(rke2Config)
	joiner, _ := generate(t, n)
	assert.Len(t, founder.Storage.Files, 11)
	assert.Len(t, joiner.Storage.Files, 3, "a server that is told whom to join gets no authorities")
	n.Role = ignition.Worker
	_, _, err := ignition.Generate(n)
	assert.ErrorContains(t, err, "an RKE2ControlPlane does not describe such a node")
}

func TestSelect_AmongSeveral(t *testing.T) {
	manifest := ignition.Manifest{Name: "all.yaml", Text: []byte(`{kind: RKE2ControlPlane, metadata: {name: a, namespace: x}}
---
{kind: RKE2ConfigTemplate, metadata: {name: a, namespace: x}}
---
{kind: RKE2ConfigTemplate, metadata: {name: a, namespace: y}}
---
{kind: RKE2ConfigTemplate, metadata: {name: b, namespace: z}, spec: {typo: 1}}`)}
	for choice, want := range map[ignition.Choice]string{
		{Role: ignition.Server}:          "RKE2ControlPlane x",
		{Name: "RKE2ControlPlane/a"}:     "RKE2ControlPlane x",
		{Name: "y/a"}:                    "RKE2ConfigTemplate y",
		{Name: "RKE2ConfigTemplate/x/a"}: "RKE2ConfigTemplate x",
	} {
		spec, _, err := ignition.Select(choice, manifest)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(spec.Kind, " ", spec.Namespace))
	}
	for choice, want := range map[ignition.Choice]string{
		{}: `choose one with --name:
  RKE2ControlPlane/a (RKE2ControlPlane, all.yaml line 1)
  RKE2ConfigTemplate/x/a (RKE2ConfigTemplate, all.yaml line 3)
  y/a (RKE2ConfigTemplate, all.yaml line 5)
  b (RKE2ConfigTemplate, all.yaml line 7)`,
		{Name: "b"}:                      "all.yaml: line 7: spec.typo: unknown field",
		{Name: "b", Role: ignition.Init}: `no resource fits the name "b" and the role init`,
	} {
		_, _, err := ignition.Select(choice, manifest)
		assert.ErrorContains(t, err, want)
	}
}

func TestSelect_EachNodeFindsItsOwnCluster(t *testing.T) {
	first := sample(t, "cluster.yaml")
	second := strings.NewReplacer("site", "depot", "api.example", "depot.example", ": external", ": aws").Replace(first)
	for name, want := range map[string]string{
		"site-servers": "api.example.com external", "site-workers": "api.example.com external",
		"depot-servers": "depot.example.com aws", "depot-workers": "depot.example.com aws",
	} {
		spec, _, err := ignition.Select(ignition.Choice{Name: name}, ignition.Manifest{Text: []byte(first)}, ignition.Manifest{Text: []byte(second)})
		require.NoError(t, err)
		assert.Equal(t, want, spec.Cluster.Endpoint+" "+spec.ControlPlane.ServerConfig.CloudProviderName)
	}
	_, _, err := ignition.Select(ignition.Choice{Name: "stray"},
		ignition.Manifest{Text: []byte(first + "---\n" + second + "---\n{kind: RKE2Config, metadata: {name: stray}}")})
	assert.ErrorContains(t, err, "could be part of the Clusters site and depot")
}

func TestParseSpec_Version(t *testing.T) {
	const (
		node    = "{kind: RKE2Config, metadata: {name: a}, spec: {agentConfig: {version: %s}}}\n---\n"
		machine = "{kind: MachinePool, spec: {template: {spec: {version: %s, bootstrap: {configRef: {kind: RKE2Config, name: a}}}}}}"
	)
	for _, manifest := range []string{
		fmt.Sprintf(node+machine, "v1+rke2r1", "v2+rke2r1"),
		fmt.Sprintf(node+machine, "v2+rke2r1", "v2"),
		fmt.Sprintf(node, "") + "{kind: Cluster, spec: {topology: {version: v2+rke2r1}}}",
		"{kind: RKE2ControlPlane, spec: {agentConfig: {version: v2+rke2r1}}}",
	} {
		assert.Equal(t, "v2+rke2r1", parse(t, manifest).Version, manifest)
	}
}

func TestParseSpec_WarnsOfFieldsWithoutEffect(t *testing.T) {
	spec, warnings, err := ignition.ParseSpec([]byte(head + `files: [{path: /x, permissions: 0640, content: 1.10}]
  kubeProxy: {}
  serverConfig: {}
  agentConfig:
    nodeName: a
    nodeAnnotations: {a: b}
    kubelet: {extraEnv: {a: b}}
    additionalUserData: {data: {a: b}}
---
{kind: ClusterClass, spec: {patches: [{definitions: [{selector: {kind: RKE2Config}}]}]}}`))
	require.NoError(t, err)
	assert.Equal(t, []ignition.File{{Path: "/x", Permissions: "0640", Content: "1.10"}}, spec.Files)
	assert.Regexp(t, `^line 10: spec.agentConfig.additionalUserData.data: ignored, .*cloud-init
line 9: .*kubelet.extraEnv: ignored, .*
line 8: .*nodeAnnotations: ignored, .*
line 7: .*nodeName: ignored, .*
line 4: spec.kubeProxy: ignored, as it belongs under agentConfig
line 5: spec.serverConfig: ignored, .*control plane.*
ClusterClass .* not applied$`, strings.Join(warnings, "\n"))
}

func TestParseSpec_Refused(t *testing.T) {
	for manifest, want := range map[string]string{
		"":                                       "is empty",
		"kind: Pod":                              `kind is "Pod"`,
		"kind: RKE2Config\n---\nkind: cluster":   `line 3: kind is "cluster", want Cluster`,
		"kind: Pod\n---\nkind: Cluster":          "the input has no RKE2Config",
		"kind: RKE2Config\n---\n- a":             "line 3: want a mapping",
		"kind: Secret\nkind: RKE2Config":         "already defined",
		"kind: RKE2ConfigTemplate\nspecs: {}":    "line 2: specs: unknown field",
		head + "preRke2Commands: [a]":            "line 3: spec.preRke2Commands: unknown field",
		head + "preRKE2Commands: a":              "want a list",
		head + "preRKE2Commands: [echo a: b]":    "spec.preRKE2Commands[0]: want text",
		head + "preRKE2Commands:\n  - # note":    "[0]: is empty",
		head + "gzipUserData: maybe":             "want true or false",
		head + "gzipUserData: ${GZIP:=false}":    "line 3: spec.gzipUserData: ${GZIP} is not filled in",
		head + "files: []\n  files: []":          "already defined",
		strings.Repeat("#", ignition.MaxInput+1): "larger than the limit",
	} {
		_, _, err := ignition.ParseSpec([]byte(manifest))
		assert.ErrorContains(t, err, want)
	}
}

// saved returns a text as different editors save it.
func saved(t *testing.T, text string) []string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	return []string{text, "\ufeff" + windows, wide}
}

func TestParseSpec_AsWindowsSavesIt(t *testing.T) {
	clean := sample(t, "worker.yaml")
	for _, text := range saved(t, clean) {
		assert.Equal(t, parse(t, clean), parse(t, text))
	}
}

func TestParseSpec_LeadingExclamationMark(t *testing.T) {
	for _, body := range []string{
		"preRKE2Commands:\n  - ! grep -q swap /etc/fstab",
		"postRKE2Commands:\n  - !grep -q swap /etc/fstab",
		"postRKE2Commands:\n  - &a ! false",
		"preRKE2Commands:\n    [é, ! false]",
		"files:\n  - {path: /x, content: ! a comment}",
	} {
		for _, text := range saved(t, head+body) {
			_, _, err := ignition.ParseSpec([]byte(text))
			assert.ErrorContains(t, err, "line 4: YAML takes a leading !", body)
		}
	}
	spec := parse(t, head+"preRKE2Commands:\n  - '! a'\n  - if ! b; then c; fi\n  - |-\n    ! d\n  - !!str e")
	assert.Equal(t, []string{"! a", "if ! b; then c; fi", "! d", "e"}, spec.PreRKE2Commands)
}

func TestParseSpec_CommandsThatAreNotBash(t *testing.T) {
	for _, list := range []string{"preRKE2Commands", "postRKE2Commands"} {
		for _, command := range []string{`echo it's`, `echo "a`, "echo $(date", "if true; then", "fi", "cat <<END", "echo a)", "echo `a", "a | | b"} {
			for _, next := range []string{"true", "echo 'b' \"c\""} {
				_, _, err := ignition.ParseSpec(fmt.Appendf(nil, "%s%s:\n  - sync\n  - %s\n  - %s", head, list, command, next))
				assert.ErrorContains(t, err, "line 5: spec."+list+"[1]: is not valid bash", "%s, then %s", command, next)
			}
		}
	}
	_, _, err := ignition.ParseSpec([]byte(head + "preRKE2Commands:\n  - echo it's\n  - sync\n  - echo that's"))
	assert.ErrorContains(t, err, "line 4: spec.preRKE2Commands[0]: is not valid bash: reached EOF without closing quote")
}

func TestGenerate_CommandsThatContinueEachOther(t *testing.T) {
	n := newNode(ignition.Worker)
	n.Spec.PreRKE2Commands = []string{"cat <<END", "it's", "END", `echo \`, "a", "cat <<'END'", "END", "if a; then", "cat <<E", "b", "E", "fi"}
	config, _ := generate(t, n)
	assert.Contains(t, content(t, config, script), "\ncat <<END\nit's\nEND\n\necho \\\na\n\ncat <<'END'\nEND\n\nif a; then\n\ncat <<E\nb\nE\n\nfi\n")
}
