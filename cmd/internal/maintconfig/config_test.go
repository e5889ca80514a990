package maintconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

const sampleFile = "testdata/kernel-updates.yaml"

func environment(name string) string {
	return map[string]string{"CHAT_HOOK": "https://chat.example/secret", "TWO": "2", "SECRET": "hunter2", "RAW": "${TWO}"}[name]
}

func sample(t testing.TB) string {
	text, err := os.ReadFile(sampleFile)
	require.NoError(t, err)
	return string(text)
}

func read(text string) (*Config, error) {
	return Loader{Getenv: environment}.Parse("m.yaml", []byte(text))
}

// options reads one instance's config, which is on line 1.
func options[T any](t *testing.T, ts types[T], kind, config string) T {
	t.Helper()
	r := &reader{Loader: Loader{Getenv: environment}}
	_, result := ts.read(r.document(fmt.Appendf(nil, "{type: %s, config: %s}", kind, config)).mapping())
	require.Empty(t, r.errors)
	return result
}

func TestParse_SampleAsPeopleSaveIt(t *testing.T) {
	text := sample(t)
	for name, variant := range map[string]string{
		"clean":     text,
		"Windows":   "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"documents": "---\n" + text + "---\n# end\n",
		"no spaces": strings.ReplaceAll(text, " && ", "&&"),
	} {
		t.Run(name, func(t *testing.T) {
			c, err := read(variant)
			require.NoError(t, err)
			assert.Empty(t, c.Warnings)
			assert.Equal(t, 90*time.Second, c.Requeue)
			assert.Equal(t, []string{"topology.kubernetes.io/zone"}, c.LabelFilter)
			states := c.Profiles["kernel"].States
			required := states[maintenance.Required]
			assert.Equal(t, Slack{"https://chat.example/secret", "#nodes"}, required.Notify[0].To)
			assert.Equal(t, MaxMaintenance{Max: 1, GroupBy: c.LabelFilter}, required.Transitions[1].Checks[1].Options)
			assert.Equal(t, []*Trigger{
				{"drain", Drain{}}, {"allow_update", AlterAnnotation{Edit{Key: "example.com/may-update", Value: "true"}}},
			}, states[maintenance.InMaintenance].Enter)
		})
	}
}

func TestParse_NamesTheLineOfEachMistake(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"requeue: 90s", "requeue: 1d", `3: requeue: "1d" is not a duration`},
		{"requeue: 90s", "requeue: 0s", `3: requeue: it must be above zero`},
		{"requeue: 90s", "requeu: 90s", `3: requeue: a value is required in intervals`},
		{"  requeue: 90s", "\trequeue: 90s", `3: found character that cannot start any token`},
		{"type: hasLabel", "type: hasLable", `8: type: "hasLable" is unknown; want one of affinity, anyLabel, clusterSemver,`},
		{"type: hasLabel", "type: kubernikusCount", "8: type: kubernikusCount is specific to SAP"},
		{"type: hasLabel", "type: checkHypervisor", "8: type: checkHypervisor is specific to SAP"},
		{"type: hasLabel", "type: hypervisorCondition", "8: type: hypervisorCondition is specific to SAP"},
		{"type: eviction, name: cordon", "type: alterHypervisor, name: cordon", "14: type: alterHypervisor is specific to SAP"},
		{"max: 1", "max: 0", `10: max: "0" is not a whole number of at least 1`},
		{"max: 1", `max: "${SECRET}"`, `10: max: "${SECRET}" is not a whole number`},
		{`"08:00"`, `"16:00"`, "11: start: it is after end"},
		{`"08:00"`, `8am`, `11: start: "8am" is not a time of day`},
		{"tue,", "tues,", `11: weekdays: "tues" is not a weekday`},
		{"[mon, tue, wed, thu]", "[]", "11: weekdays: a value is required"},
		{"Dec 31", "31.12.", `11: exclude: "31.12." is not a date`},
		{"action: drain", "action: evict", `15: action: "evict" is not cordon, uncordon or drain`},
		{"remove: true", "remove: maybe", `18: remove: "maybe" is not true or false`},
		{"CHAT_HOOK}", "OTHER}", "23: hook: environment variable OTHER: not set"},
		{`"#nodes"`, "#nodes", "24: channel: a value is required"},
		{"schedule:", "plan:", "20: schedule: a value is required"},
		{"{check: outdated,", "{check: outdate,", `31: check: instances.check has nothing called "outdate"`},
		{"{check: outdated,", "{check: outdated and ready,", `31: check: unexpected token and`},
		{"next: maintenance-required", "next: required", `31: next: "required" is not one of [operational`},
		{`"!outdated",`, `!outdated ,`, "35: check: YAML reads a leading ! as a tag"},
		{`"!outdated",`, `! outdated,`, "35: check: YAML reads a leading ! as a tag"},
		{"drain && allow_update", "drain &&", `38: enter: instances.trigger has nothing called ""`},
		{"profiles:\n", "profiles:\n- name: kernel\n", `29: name: "kernel" is used twice`},
		{"profiles:\n", "---\nprofiles:\n", `28: the file: a second YAML document`},
	} {
		_, err := read(strings.Replace(sample(t), c.old, c.new, 1))
		if assert.ErrorContains(t, err, "m.yaml:"+c.want, c.new) {
			assert.NotContains(t, err.Error(), "\n", "one mistake, one message")
		}
	}
}

func TestParse_AFaultHoldsTheProfilesThatMeetIt(t *testing.T) {
	const slack = "type: slack\n    name: chat\n    config:\n"
	const mail = "type: mail\n    name: chat\n    config:\n      subject: s\n"
	for _, c := range []struct{ old, new, want string }{
		{"${CHAT_HOOK}", "Your hook", "23: hook: want an http or https URL"},
		{"{{ .State }}", "{{ .State", "25: message: template:"},
		{"may-update, value", "may update, value", "17: key: want a key such as"},
		{slack, mail + "      address: your server\n      from: a@b\n      to: a@b\n", "24: address: want host:port"},
		{slack, mail + "      address: a:25\n      from: a@b\n      to: [a@b, TODO]\n", "26: to: want a mail address"},
		{"wait, name: settled, config: {", "prometheusInstant, name: settled, config: {url: TODO, ", "12: url: want an http"},
		{"wait, name: settled, config: {", "stagger, name: settled, config: {leaseName: Your lease, leaseNamespace: ns, ", "12: leaseName: want an object's name"},
	} {
		config, err := read(strings.Replace(sample(t), c.old, c.new, 1) + "- {name: other, operational: {enter: uncordon}}")
		require.NoError(t, err, c.new)
		assert.Equal(t, []string{config.Profiles["kernel"].Held}, config.Faults)
		assert.Contains(t, config.Profiles["kernel"].Held, "m.yaml:"+c.want)
		assert.Empty(t, config.Profiles["other"].Held)
	}
}

func TestParse_ReportsAllMistakesAtOnce(t *testing.T) {
	_, err := read(strings.NewReplacer("90s", "soon", "action: drain", "action: evict").Replace(sample(t)))
	assert.Regexp(t, `^m.yaml:3: .*\nm.yaml:15: .*$`, err)
}

func TestParse_WarnsOfLikelyMistakes(t *testing.T) {
	c, err := read(strings.NewReplacer("groupBy", "groupby", "next: in-maintenance", "next: operational").Replace(sample(t)))
	require.NoError(t, err)
	require.Len(t, c.Warnings, 2)
	assert.Contains(t, c.Warnings[0], `m.yaml:10: "groupby": unknown key, ignored; known here: [max profile groupBy`)
	assert.Contains(t, c.Warnings[1], "m.yaml:28: name: no transition of kernel leads an operational node to in-maintenance")
}

func TestParse_LooseForms(t *testing.T) {
	assert.Equal(t, MaxMaintenance{Max: 2, GroupBy: []string{"zone", "rack"}, SkipAfter: 90 * time.Second},
		options(t, checkTypes(), "maxMaintenance", `{<<: {max: "${TWO}"}, groupBy: zone, groupLabel: rack, skipAfter: 90}`))
	assert.Equal(t, Condition{"Ready", "True"}, options(t, checkTypes(), "condition", "{type: Ready, status: 'True'}"))
	assert.Equal(t, Affinity{}, options(t, checkTypes(), "affinity", "null"))
	assert.Equal(t, Drain{Force: true}, options(t, triggerTypes(), "eviction", "{action: drain, forceEviction: yes, deletionTimeout: 10m}"))
}

func TestParse_AScheduleTypeInAnyCase(t *testing.T) {
	for _, kind := range []string{"Periodic", "oneShot"} {
		_, err := read(strings.Replace(sample(t), "periodic", kind, 1))
		assert.NoError(t, err)
	}
}

func TestParse_APasswordThatLooksLikeAnAliasIsNotQuoted(t *testing.T) {
	_, err := read("intervals: {requeue: 1m}\npassword: *hunter2\n")
	require.ErrorContains(t, err, "m.yaml:2: ")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestLoad_RefusesWhatIsTooLarge(t *testing.T) {
	file := filepath.Join(t.TempDir(), "m.yaml")
	require.NoError(t, os.WriteFile(file, make([]byte, maxSize+1), 0o600))
	_, err := Loader{}.Load(file)
	assert.ErrorContains(t, err, "larger than 1 MiB")

	_, err = read("x: &x {type: maxMaintenance, config: {groupBy: [" + strings.Repeat("a,", 5000) + "]}}\ninstances: {check: [" + strings.Repeat("*x,", 5000) + "]}")
	assert.ErrorContains(t, err, "more than 100000 values")

	doubling := "intervals: {requeue: '${v60}'}\nv0: x\n"
	for i := range 60 {
		doubling += fmt.Sprintf("v%d: ${v%d}${v%[2]d}\n", i+1, i)
	}
	for _, text := range []string{doubling, "intervals: &a {<<: *a}"} {
		_, err = read(text)
		assert.ErrorContains(t, err, "more than 100000 values")
	}
}

func TestTables_NeedNoSecrets(t *testing.T) {
	t.Setenv("CHAT_HOOK", "")
	tables, err := Tables(sampleFile)
	require.NoError(t, err)
	require.Len(t, tables, 1)
	assert.Len(t, tables[0].Rules(), 4)
	fsmtest.Exhaust(t, tables[0])
}

func TestExpand(t *testing.T) {
	for text, want := range map[string]string{
		"a${TWO}b": "a2b", "${NO:02:00}": "02:00", "${TWO:x}": "2", "${NO:}": "", "${TWO:+set}": "set", "${NO:+set}": "",
		"${TWO:?why}": "2", "$${TWO}": "${TWO}", "$TWO {{ $x }} $": "$TWO {{ $x }} $", "${NO:${TWO}}": "2", "${RAW}": "${TWO}",
	} {
		got, err := expand(text, environment)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{"${NO}": "NO: not set", "${NO:?ask ops}": "NO: ask ops", "${TWO": "no closing brace"} {
		_, err := expand(text, environment)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	f.Add("intervals: &a {requeue: '${A:${B:1}}'}\nprofiles: [*a, {name: p, operational: *a}]")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := read(text)
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "m.yaml:"), err)
			return
		}
		require.Positive(t, c.Requeue)
		for _, p := range c.Profiles {
			require.NotNil(t, p.Machine)
		}
	})
}
