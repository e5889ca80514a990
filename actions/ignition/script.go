package ignition

import (
	_ "embed" // for the scripts
	"fmt"
	"strings"
	"text/template"

	"mvdan.cc/sh/v3/syntax"
)

var (
	//go:embed install.sh.tmpl
	installTemplate string
	//go:embed cis.sh
	cisScript string
)

const sshdConfig = `Subsystem sftp internal-sftp
ClientAliveInterval 180
UsePAM yes
UseDNS no
PrintLastLog no
PrintMotd no
`

const installUnit = `[Unit]
Description=Install and start RKE2
Wants=network-online.target dbus.service
After=network-online.target dbus.service
ConditionPathExists=!/etc/cluster-api/bootstrap-success.complete

[Service]
Type=oneshot
User=root
ExecStart=` + scriptPath + `

[Install]
WantedBy=multi-user.target
`

// script returns the install script.
func (d *draft) script() string {
	var script strings.Builder
	t, err := template.New("install").Funcs(template.FuncMap{"lower": strings.ToLower}).Parse(installTemplate)
	if err == nil {
		err = t.Execute(&script, struct {
			Node
			Pre, Post []string
		}{
			d.Node,
			append(d.specialModes(), d.commands("preRKE2Commands", d.Spec.PreRKE2Commands)...),
			d.commands("postRKE2Commands", d.Spec.PostRKE2Commands),
		})
	}
	if err != nil {
		d.failf("install script: %w", err)
	}
	return script.String()
}

// specialModes returns commands that set the setuid, setgid and sticky bits of
// the user's files, which Ignition drops from a config of spec 3.3.0.
func (d *draft) specialModes() (commands []string) {
	for _, f := range d.files {
		if *f.Mode <= 0o777 || d.butane.setsMode(f.Path) {
			continue
		}
		name, err := syntax.Quote(f.Path, syntax.LangBash)
		if err != nil {
			d.failf("path %q: %w", f.Path, err)
		}
		commands = append(commands, fmt.Sprintf("chmod %o %s", *f.Mode, name))
	}
	return commands
}

func (d *draft) commands(field string, commands []string) []string {
	for i, command := range commands {
		d.scan(fmt.Sprintf("%s[%d]", field, i), command)
	}
	blocks, at, err := parseCommands(commands)
	if err != nil {
		d.failf("%s[%d]: %w", field, at, err)
	}
	return blocks
}
