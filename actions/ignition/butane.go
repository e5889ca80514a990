package ignition

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coreos/butane/config/common"
	fcos "github.com/coreos/butane/config/fcos/v1_4"
	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_3/types"
	"github.com/coreos/vcontext/report"
)

const butaneField = "agentConfig.additionalUserData.config"

// butane is a translated Butane document.
type butane struct {
	variant  string
	config   types.Config
	warnings []string
}

func (d *draft) translateButane() {
	agent := d.Spec.AgentConfig
	text := agent.AdditionalUserData.Config
	d.butane.config = emptyConfig()
	if strings.TrimSpace(text) == "" {
		return
	}
	if agent.Format == "cloud-config" {
		d.failf("%s: is for cloud-init, as the format is cloud-config; write it as Butane, and set the format to ignition", butaneField)
		return
	}
	d.scan(butaneField, text)
	b, err := translate([]byte(text), d.FilesDir)
	if err == nil && agent.AdditionalUserData.Strict && len(b.warnings) > 0 {
		err = fmt.Errorf("strict: %s", strings.Join(b.warnings, "; "))
	}
	if err != nil {
		d.failf("%s: %w", butaneField, err)
		return
	}
	d.butane = b
	for _, warning := range b.warnings {
		d.warnf("%s: %s", butaneField, warning)
	}
}

// translate reads text as fcos 1.4.0, whatever it declares, as the provider does.
func translate(text []byte, filesDir string) (b butane, err error) {
	root, err := parseMapping(text)
	if err != nil {
		return b, err
	}
	var head struct{ Variant string }
	_ = root.Decode(&head) // Butane reports a value of the wrong type
	b.variant = head.Variant

	raw, findings, failure := fcos.ToIgn3_3Bytes(text, common.TranslateBytesOptions{
		TranslateOptions: common.TranslateOptions{FilesDir: filesDir, NoResourceAutoCompression: true},
	})
	if b.warnings, err = problems(findings); err != nil || failure != nil {
		return b, explainYAML(text, cmp.Or(err, failure))
	}
	if b.config, _, err = v3_3.Parse(raw); err == nil && b.config.Ignition.Config.Replace.Source != nil {
		err = errors.New("ignition.config.replace: not supported, as it would discard the generated config")
	}
	return b, err
}

// problems sorts a report of Butane's or Ignition's into warnings and errors.
func problems(r report.Report) (warnings []string, err error) {
	// Butane finds unused keys in no fixed order.
	slices.SortStableFunc(r.Entries, func(a, b report.Entry) int { return cmp.Compare(line(a), line(b)) })
	for _, e := range slices.CompactFunc(r.Entries, func(a, b report.Entry) bool { return a.String() == b.String() }) {
		message := strings.TrimPrefix(e.Context.String(), "$.") + ": " + e.Message
		if line(e) > 0 {
			message = fmt.Sprintf("its line %d: %s", line(e), message)
		}
		switch {
		case e.Kind.IsFatal():
			err = errors.Join(err, errors.New(message))
		case e.Message == "unused key <<", strings.HasPrefix(e.Message, "context tree does not match"):
			// Butane follows merge keys and aliases, and then warns of them.
		case strings.HasPrefix(e.Message, "unused key"):
			warnings = append(warnings, message+", which Butane fcos 1.4.0 does not have")
		default:
			warnings = append(warnings, message)
		}
	}
	return warnings, err
}

func line(e report.Entry) int64 {
	if e.Marker.StartP == nil {
		return 0
	}
	return e.Marker.StartP.Line
}

// fills reports whether the Butane decides what is at a path.
func (b butane) fills(path string) bool {
	return b.decides(path, func(f types.File) bool { return f.Contents.Source != nil })
}

// setsMode reports whether the Butane decides the mode of a path.
func (b butane) setsMode(path string) bool {
	return b.decides(path, func(f types.File) bool { return f.Mode != nil })
}

func (b butane) decides(path string, has func(types.File) bool) bool {
	storage := b.config.Storage
	return slices.ContainsFunc(storage.Files, func(f types.File) bool { return f.Path == path && has(f) }) ||
		slices.ContainsFunc(storage.Links, func(l types.Link) bool { return l.Path == path })
}
