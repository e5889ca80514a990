package ignition

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_3/types"
	ignvalidate "github.com/coreos/ignition/v2/config/validate"
)

const butaneField = "agentConfig.additionalUserData.config"

// butane is a translated Butane document.
type butane struct {
	variant  string
	config   types.Config
	warnings []string
}

// translateButane reads text as fcos 1.4.0, whatever it declares.
func translateButane(text string) (butane, error) {
	b := butane{config: emptyConfig()}
	if strings.TrimSpace(text) == "" {
		return b, nil
	}
	root, err := parseMapping([]byte(text))
	if err != nil {
		return b, err
	}
	boundary := regexp.MustCompile(`([a-z])([A-Z])`)
	d := decoder{keyOf: func(name string) string {
		return strings.ToLower(boundary.ReplaceAllString(strings.Replace(name, "MiB", "Mib", 1), "${1}_$2"))
	}}
	d.extra = func(parent reflect.Value, e entry) error { return b.shorthand(d, parent, e) }
	if err := d.decode(entry{node: root}, reflect.ValueOf(&b.config).Elem()); err != nil {
		return b, err
	}
	if b.config.Ignition.Config.Replace.Source != nil {
		return b, errors.New("ignition.config.replace: not supported, as it would discard the generated config")
	}
	warnings, err := validate(b.config)
	b.warnings = slices.Concat(b.warnings, warnings, decimalModes(b.config.Storage))
	return b, err
}

// shorthand handles the keys that Butane has and Ignition lacks.
func (b *butane) shorthand(d decoder, parent reflect.Value, e entry) error {
	resource, inResource := parent.Addr().Interface().(*types.Resource)
	switch {
	case e.path == "version":
	case e.path == "variant":
		return d.decode(e, reflect.ValueOf(&b.variant).Elem())
	case e.key == "inline" && inResource:
		if resource.Source != nil {
			return e.errorf("give inline or source, not both")
		}
		var content string
		err := d.decode(e, reflect.ValueOf(&content).Elem())
		resource.Source = dataURL([]byte(content))
		return err
	case e.key == "with_mount_unit" && e.node.Value == "false":
	case slices.Contains([]string{
		"local", "contents_local", "ssh_authorized_keys_local", "trees", "with_mount_unit", "boot_device", "grub",
	}, e.key):
		return e.errorf("not supported")
	default:
		b.warnings = append(b.warnings, e.errorf("unknown key").Error())
	}
	return nil
}

// decimalModes finds the likes of "mode: 644", which YAML reads as decimal.
func decimalModes(storage types.Storage) (warnings []string) {
	check := func(path string, mode *int) {
		if mode == nil || plausible(*mode) {
			return
		}
		if meant, err := strconv.ParseInt(strconv.Itoa(*mode), 8, 0); err == nil && plausible(int(meant)) {
			warnings = append(warnings, fmt.Sprintf("%s: mode %d is decimal for %#o; write 0%[2]d if you mean octal", path, *mode, *mode))
		}
	}
	for _, f := range storage.Files {
		check(f.Path, f.Mode)
	}
	for _, d := range storage.Directories {
		check(d.Path, d.Mode)
	}
	return warnings
}

// plausible reports whether the owner may read, nobody may do more than the
// owner, and whoever may write may read.
func plausible(mode int) bool {
	owner, rest := mode>>6, (mode>>3|mode)&7
	return owner&^3 == 4 && rest&^owner == 0 && (mode&0o222<<1)&^mode == 0
}

// validate applies Ignition's own checks.
func validate(config types.Config) (warnings []string, err error) {
	for _, problem := range ignvalidate.ValidateWithContext(config, nil).Entries {
		message := strings.TrimPrefix(problem.Context.String(), "$.") + ": " + problem.Message
		if problem.Kind.IsFatal() {
			return nil, errors.New(message)
		}
		warnings = append(warnings, message)
	}
	return warnings, nil
}
