package ignition

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// variable matches what clusterctl fills in: ${NAME}, or the likes of ${NAME:=default}.
func variable() *regexp.Regexp { return regexp.MustCompile(`\$\{ *([A-Za-z_]\w*) *([^}\n]*)\}`) }

const howToFill = "fill in the manifest first, as clusterctl generate yaml --from FILE does"

// shellVariables are set in any script that systemd runs for a user.
const shellVariables = `BASH\w*|EUID|FUNCNAME|HOME|HOSTNAME|HOSTTYPE|IFS|LANG|LINENO|LOGNAME|MAINPID|OLDPWD|OPTARG|OPTIND|OSTYPE|` +
	`PATH|PIPESTATUS|PPID|PWD|RANDOM|REPLY|SECONDS|SHELL|UID|USER`

// placeholders finds the variables of a template that would reach the output.
// In a setting, ${NAME} can be nothing else. In a command or a file it may be
// meant for a shell on the node, so there it is an error only if the manifest
// is known to be unfilled, and otherwise a warning.
type placeholders struct {
	// unfilled is set once the manifest is known to be a template.
	unfilled bool
	found    []placeholder
	// assigned has the names that some text gives a value, which another may read.
	assigned map[string]bool
	// cloudInit has the fields with expressions that only cloud-init fills in.
	cloudInit []string

	variable, assignment, jinja *regexp.Regexp
}

type placeholder struct {
	name, field string
	inSetting   bool
	// shellLike marks what is more usual in a script than in a template.
	shellLike bool
}

func newPlaceholders(unfilled bool) placeholders {
	return placeholders{
		unfilled: unfilled, assigned: map[string]bool{}, variable: variable(),
		assignment: regexp.MustCompile(`\b(\w+)\+?=["']?(?:\$\{(\w+)\})?|\b(?:for|read|mapfile)((?: +[\w-]+)+)`),
		jinja:      regexp.MustCompile(`\{\{-? *(?:ds|v1)\.`),
	}
}

// filled reports whether a setting has no variable, and records those it has.
func (p *placeholders) filled(field, value string) bool {
	has := p.record(field, value, true)
	p.unfilled = p.unfilled || has
	return !has
}

// scan records the variables in text that a program on the node may read.
func (p *placeholders) scan(field, text string) {
	first, assigned := len(p.found), p.assigned
	p.record(field, text, false)
	if strings.HasPrefix(text, "#!") {
		assigned = map[string]bool{} // a program's variables are its own
	}
	for _, m := range p.assignment.FindAllStringSubmatch(text, -1) {
		// NAME=${NAME} hands a template's variable to a program.
		if m[1] != m[2] {
			assigned[m[1]] = true
		}
		for name := range strings.FieldsSeq(m[3]) {
			assigned[name] = true
		}
	}
	own := slices.DeleteFunc(p.found[first:], func(v placeholder) bool { return assigned[v.name] })
	p.found = p.found[:first+len(own)]
}

func (p *placeholders) record(field, text string, inSetting bool) bool {
	if p.jinja.MatchString(text) {
		p.cloudInit = append(p.cloudInit, field)
	}
	all := p.variable.FindAllStringSubmatch(text, -1)
	for _, m := range all {
		p.found = append(p.found, placeholder{m[1], field, inSetting, m[2] != "" || m[1] != strings.ToUpper(m[1])})
	}
	return len(all) > 0
}

// report names each variable once, with the first field that has it.
func (p *placeholders) report() (warnings []string, err error) {
	var list []string
	named, builtIn := map[string]bool{}, regexp.MustCompile(`^(?:`+shellVariables+`)$`)
	for _, v := range p.found {
		forShell := p.assigned[v.name] || builtIn.MatchString(v.name) || v.shellLike && !p.unfilled
		if !named[v.name] && (v.inSetting || !forShell) {
			named[v.name] = true
			list = append(list, fmt.Sprintf("${%s} in %s", v.name, v.field))
		}
	}
	if len(list) > 0 && p.unfilled {
		return nil, fmt.Errorf("not filled in: %s; %s", strings.Join(list, ", "), howToFill)
	}
	for _, v := range list {
		warnings = append(warnings, v+": reaches the node as it is; unless something there sets it, fill it in first")
	}
	for _, field := range slices.Compact(p.cloudInit) {
		warnings = append(warnings, field+": has a {{ ... }} for cloud-init, which Ignition does not fill in")
	}
	return warnings, nil
}
