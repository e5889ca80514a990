package maintconfig

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type sampleFields struct {
	Node *struct {
		Name   string
		Labels map[string]string
		Taints []struct{ Key string }
	}
	Profile string
	Since   time.Time
}

func messageFaults(t *testing.T, message string) string {
	text := strings.Replace(sample(t), `"{{ .Node.Name }} is {{ .State }} for {{ .Profile }}"`, fmt.Sprintf("%q", message), 1)
	c, err := Loader{Getenv: environment, Fields: reflect.TypeFor[sampleFields]()}.Parse("m.yaml", []byte(text))
	require.NoError(t, err)
	return strings.Join(c.Faults, "\n")
}

func TestTemplate_AFieldThatDoesNotExistIsFoundInAnyBranch(t *testing.T) {
	for _, message := range []string{
		"{{ .Nope }}", "{{ .Profile.Nope }}", "{{ .Node.Labels.zone.Nope }}", "{{ .Since.UTC.Nope }}", "{{ (.Node).Nope }}",
		`{{ if eq .Profile "x" }}{{ .Nope }}{{ end }}`, "{{ if .Nope }}{{ end }}", "{{ if true }}{{ else }}{{ .Nope }}{{ end }}",
		"{{ with .Node }}{{ .Nope }}{{ end }}", "{{ range .Node.Taints }}{{ .Nope }}{{ end }}", "{{ range .Node.Taints }}{{ $.Nope }}{{ end }}",
		"{{ range $i, $t := .Node.Taints }}{{ $t.Nope }}{{ end }}", "{{ $n := .Node }}{{ $n.Nope }}", "{{ (index .Node.Taints 0).Nope }}",
		`{{ printf "%s" .Nope | len }}`, `{{ define "t" }}{{ .Nope }}{{ template "t" . }}{{ end }}{{ template "t" .Node }}`,
	} {
		assert.Regexp(t, `^m.yaml:25: message: [^\n]*there is no field Nope in [^\n]*$`, messageFaults(t, message), message)
	}
	assert.Contains(t, messageFaults(t, "{{ .Node.name }}"), ".Node.name: there is no field name in {Name, Labels, Taints}")
	assert.Contains(t, messageFaults(t, `{{ template "t" }}`), `there is no template "t"`)
}

func TestTemplate_WhatCanRunIsAccepted(t *testing.T) {
	for _, message := range []string{
		"{{ .Node.Labels.zone }}", `{{ index .Node.Labels "a/b" }}`, `{{ .Since.UTC.Format "15:04" }}`, "{{/* nothing */}}",
		"{{ with .Node }}{{ .Name }}{{ $.Profile }}{{ else }}{{ .Profile }}{{ end }}{{ .Profile }}",
		"{{ range $t := .Node.Taints }}{{ $t.Key }}{{ .Key }}{{ end }}", "{{ range $k, $v := .Node.Labels }}{{ $k }}={{ $v }}{{ end }}",
		"{{ $x := .Profile }}{{ if true }}{{ $x = .Node }}{{ end }}{{ $x.Name }}", "{{ (or .Node .Node).Name }}",
		`{{ define "t" }}{{ .Name }}{{ end }}{{ template "t" .Node }}`,
	} {
		assert.Empty(t, messageFaults(t, message), message)
	}
}
