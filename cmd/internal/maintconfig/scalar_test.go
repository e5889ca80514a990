package maintconfig

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/calendar"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// withCheck reads a file that has one check, while the variable V is set.
func withCheck(t *testing.T, top, kind, config, variable string) (CheckOptions, []string) {
	t.Helper()
	getenv := func(name string) string { return map[string]string{"V": variable, "WHICH": "V"}[name] }
	c, err := Loader{Getenv: getenv}.Parse("m.yaml", fmt.Appendf(nil, `intervals: {requeue: 1m}
profiles: [{name: p, operational: {transitions: [{check: c, next: in-maintenance}]}}]
instances: {check: [{name: c, type: %s, config: %s}]}
%s`, kind, config, top))
	require.NoError(t, err, config)
	return c.Profiles["p"].States[maintenance.Operational].Transitions[0].Checks[0].Options, c.Warnings
}

func TestScalars_AreTypedAsInYAML11(t *testing.T) {
	for written, want := range map[string]string{
		"True": "true", "yes": "true", "Y": "true", "ON": "true", "off": "false", "n": "false", "!!bool yes": "true",
		"1.10": "1.1", "2.0": "2", "1e3": "1000", "12345678.9": "1.23456789e+07", ".5": "0.5", ".inf": "+Inf",
		"010": "8", "08": "8", "0x1F": "31", "0b11": "3", "1_000": "1000", "+1": "1", "!!binary aGk=": "hi",
		`"yes"`: "yes", "'010'": "010", "!!str 1.10": "1.10", "yEs": "yEs", "t": "t", "1.2.3": "1.2.3",
		"2024-01-02": "2024-01-02", "12:30": "12:30", "~": "", `" a, b "`: " a, b ",
	} {
		got, _ := withCheck(t, "", "hasAnnotation", "{key: k, value: "+written+" }", "")
		assert.Equal(t, HasAnnotation{Match{"k", want}}, got, written)
	}
}

func TestScalars_ThatChangeAreWarnedOfWithoutTheirValue(t *testing.T) {
	for written, want := range map[string]int{"yes": 1, "0123": 1, `"${V}"`: 1, "true": 0, "12": 0, `"yes"`: 0} {
		_, warnings := withCheck(t, "", "hasLabel", "{key: k, value: "+written+"}", "0123")
		assert.Len(t, warnings, want, written)
		assert.NotRegexp(t, "123|83", warnings)
	}
	got, warnings := withCheck(t, "", "condition", "{type: Ready, status: True}", "")
	assert.Equal(t, Condition{"Ready", "true"}, got)
	assert.Contains(t, fmt.Sprint(warnings), "never passes")
}

func TestVariables_AreTypedAfterExpansion(t *testing.T) {
	for variable, want := range map[string]string{
		"True": "true", "on": "true", "T": "true", "OFF": "false", "yes": "yes", "On": "On",
		"1.10": "1.1", "010": "8", "0x10": "16", "-0": "0", "1e3": "1000", "null": "null",
		"secret\n": "secret", "  a b ": "a b", `"1.10"`: "1.10", "'a, b'": "a, b", `"a\tb"`: "a\tb",
		// The other controller refuses these where it wants one value.
		"a, b\n": "a, b", "[x": "[x", `"a" b`: `"a" b`, "{{ .State }}": "{{ .State }}", "{a:b}": "{a:b}",
	} {
		got, _ := withCheck(t, "", "hasAnnotation", `{key: k, value: "${V}"}`, variable)
		assert.Equal(t, HasAnnotation{Match{"k", want}}, got, variable)
	}
	for written, want := range map[string]string{
		"${V}.50": "1.5", "${NO:on}": "true", "v${V}.50": "v1.50", "${${WHICH}}": "1", "${NO:a$}b}": "a}b", "$${V}": "${V}",
	} {
		got, _ := withCheck(t, "", "hasAnnotation", `{key: k, value: "`+written+`"}`, "1")
		assert.Equal(t, HasAnnotation{Match{"k", want}}, got, written)
	}
}

func TestVariables_CanHoldAList(t *testing.T) {
	for _, variable := range []string{"sat,sun", " sat , sun\n", "[sat, sun]", `["sat", 'sun',]`} {
		got, _ := withCheck(t, "", "waitExclude", `{duration: 1h, exclude: "${V}"}`, variable)
		assert.Equal(t, Wait{time.Hour, calendar.Weekdays{time.Saturday: true, time.Sunday: true}}, got, variable)
	}
	got, _ := withCheck(t, "", "maxMaintenance", `{max: 1, groupBy: "${NO:zone,rack}"}`, "")
	assert.Equal(t, MaxMaintenance{Max: 1, GroupBy: []string{"zone", "rack"}}, got)
	got, _ = withCheck(t, "", "maxMaintenance", `"${V:}"`, "{max:2, groupBy:[]}")
	assert.Equal(t, MaxMaintenance{Max: 2}, got)
}

func TestVariables_AreFirstLookedUpAtTheTopOfTheFile(t *testing.T) {
	got, warnings := withCheck(t, "V: 3\nlabels: [zone, rack]\npool: p${V}", "maxMaintenance", `{max: "${V}", groupBy: "${labels}", profile: "${pool}x"}`, "9")
	assert.Equal(t, MaxMaintenance{Max: 3, GroupBy: []string{"zone", "rack"}, Profile: "p3x"}, got)
	assert.Empty(t, warnings)
	got, _ = withCheck(t, "V: ${V}", "nodeCount", `{count: "${V}"}`, "9")
	assert.Equal(t, NodeCount{9}, got)
}

func TestNumbers_InEveryForm(t *testing.T) {
	for written, want := range map[string]int{"010": 8, "0x10": 16, `"0x10"`: 16, "2.0": 2, "2.9": 2, "1e6": 1e6, "1_0": 10, "-1": -1} {
		got, _ := withCheck(t, "", "maxMaintenance", "{max: "+written+"}", "")
		assert.Equal(t, MaxMaintenance{Max: want}, got, written)
	}
	for written, want := range map[string]time.Duration{
		"010": 8 * time.Second, "1_800": 30 * time.Minute, "1.5": 1500 * time.Millisecond, "1e6": 1e6 * time.Second, "-1h": -time.Hour, `"${V}"`: time.Hour,
	} {
		got, _ := withCheck(t, "", "wait", "{duration: "+written+"}", "1h\n")
		assert.Equal(t, Wait{Duration: want}, got, written)
	}
}

func TestParse_TheLastOfTwoKeysCounts(t *testing.T) {
	for config, want := range map[string]int{
		"{count: 1, count: 2}": 2, "{count: 1, <<: {count: 2}}": 2, "{<<: {count: 1}, count: 2}": 2, "{<<: [{count: 2}, {count: 1}]}": 2,
	} {
		got, _ := withCheck(t, "", "nodeCount", config, "")
		assert.Equal(t, NodeCount{want}, got, config)
	}
	_, warnings := withCheck(t, "", "nodeCount", "{count: 1, count: 2}", "")
	assert.Equal(t, []string{`m.yaml:3: "count": it is given twice, and the last one counts`}, warnings)
}

func TestParse_EmptyBracketsOfEitherKind(t *testing.T) {
	got, _ := withCheck(t, "dashboard: []", "maxMaintenance", "{max: 1, groupBy: {}}", "")
	assert.Equal(t, MaxMaintenance{Max: 1}, got)
}

func TestVariables_NoValueSpoilsTheFileWhereTextIsWanted(t *testing.T) {
	const pieces = `[]{},:'"\\ a1$`
	withCheck(t, "", "hasAnnotation", `{key: k, value: "${V}"}`, strings.Repeat("[", 8<<20))
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		variable := []byte{}
		for range 1 + random.IntN(8) {
			variable = append(variable, pieces[random.IntN(len(pieces))])
		}
		withCheck(t, "", "hasAnnotation", `{key: k, value: "${V}"}`, string(variable))
	}
}

func TestVariables_NullIsAnEmptyList(t *testing.T) {
	got, _ := withCheck(t, "", "maxMaintenance", `{max: 1, groupBy: "${NO:null}"}`, "")
	assert.Equal(t, MaxMaintenance{Max: 1}, got)
}
