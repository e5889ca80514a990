package config_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli/internal/config"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

const sample = `versions:
  k3s: v1.34.3+k3s1
mirrors:
  - https://mirror.example/releases
addOns:
  kubevirt: false
deadlines:
  join: 10m
metrics:
  address: 127.0.0.1:9465
`

func reader() func(text string) (config.Config, error) {
	kind := node.EVE().Kind()
	return func(text string) (config.Config, error) {
		return config.Read("f.yaml", strings.NewReader(text), kind)
	}
}

func printed(t *testing.T, c config.Config) string {
	var text strings.Builder
	require.NoError(t, c.Write(&text))
	return text.String()
}

func TestRead_ChangesOnlyWhatIsNamed_HoweverTheFileIsSaved(t *testing.T) {
	read, want := reader(), config.Default(node.About{})
	for _, nothing := range []string{"", "# nothing yet\n", "---\n", "versions:\n  # k3s: v1.34.3+k3s1\n"} {
		got, err := read(nothing)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}

	want.Versions.K3s, want.Sources.Mirrors, want.AddOns.KubeVirt = "v1.34.3+k3s1", []string{"https://mirror.example/releases"}, false
	want.Deadlines, want.Metrics.Address = map[fsm.State]time.Duration{k3sflow.Join: 10 * time.Minute}, "127.0.0.1:9465"
	for _, text := range []string{
		sample, "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"), "---\n---\n" + sample + "---\n",
		strings.ReplaceAll(sample, "\n", "  # why\n\n"), strings.Replace(sample, "false", "no", 1), printed(t, want),
	} {
		got, err := read(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
}

func TestRead_NamesTheLineOfEachMistake(t *testing.T) {
	read := reader()
	for text, want := range map[string]string{
		"\naddons: {}":                              `f.yaml:2: unknown key "addons"`,
		"versions:\n  k8s: v1":                      `f.yaml:2: unknown key "k8s"`,
		"events: true\nevents: false":               `f.yaml:2: mapping key "events" already defined`,
		"versions:\n\tk3s: x":                       "f.yaml:2: found character that cannot start any token, such as a tab",
		"- a":                                       "f.yaml:1: want keys and values",
		"events: true\n---\nevents: false":          "f.yaml:3: a second YAML document",
		"addOns:\n  longhorn: maybe":                "f.yaml:2: want true or false",
		"\nmirrors: https://a.example":              "f.yaml:2: want a list",
		"versions:\n  k3s: 1.34":                    `f.yaml:2: versions.k3s: "1.34" is not a release like`,
		"versions:\n\n  cdi: ../../etc":             "f.yaml:3: versions.cdi",
		"versions:\n  components: 0":                "f.yaml:2: versions.components: want a whole number",
		"versions:\n  components: 2.5":              "f.yaml:2: versions.components: want a whole number",
		"urls:\n  cdi: github.com/x":                "f.yaml:2: urls.cdi: want a URL",
		"mirrors:\n- http://a\n- http://u:hunter@b": "f.yaml:3: mirrors.1: a URL cannot hold a user name or password",
		"mirrors: ['http://a/?sig=hunter']":         "f.yaml:1: mirrors.0: a path is added",
		"artifacts: here":                           "f.yaml:1: artifacts",
		"deadlines:\n  join: 300":                   "f.yaml:2: want a duration with its unit",
		"deadlines:\n  join: -5m":                   "f.yaml:2: deadlines.join: want a duration above zero",
		"deadlines:\n  joni: 5m":                    "f.yaml:2: deadlines.joni: the lifecycle machine has no such state",
		"deadlines:\n  running: 5m":                 "f.yaml:2: deadlines.running: this state has no deadline",
		"metrics:\n  address: 9465":                 "f.yaml:2: metrics.address",
		"metrics: {address: x}\nartifacts: y":       "f.yaml:1: metrics.address: \"x\" is not a host and port, such as 127.0.0.1:9465\nf.yaml:2: artifacts",
	} {
		_, err := read(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter")
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("#", len(p))), nil }

func TestRead_RefusesAFileWithoutEnd(t *testing.T) {
	_, err := config.Read("f.yaml", endless{}, nil)
	assert.EqualError(t, err, "f.yaml: larger than the limit of 64 KiB")
}

func TestThePageShowsTheDefaultsAndValidExamples(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/configuration.md")
	require.NoError(t, err)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, examples)
	assert.Equal(t, printed(t, config.Default(node.About{})), examples[0][1])
	for _, example := range examples {
		_, err := reader()(example[1])
		assert.NoError(t, err)
	}
}

func FuzzRead(f *testing.F) {
	read := reader()
	f.Add(sample)
	f.Add("urls: &a {k3s: 'http://x'}\nversions: {<<: *a}\n---\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := read(text)
		if err != nil {
			require.Regexp(t, `^f\.yaml:`, err.Error())
			return
		}
		again, err := read(printed(t, c))
		require.NoError(t, err)
		require.Equal(t, printed(t, c), printed(t, again))
	})
}
