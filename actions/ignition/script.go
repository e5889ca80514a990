package ignition

import (
	"bytes"
	_ "embed" // for the scripts
	"strings"
	"text/template"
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

// script returns the install script of a node that has passed its check.
func (n Node) script() ([]byte, error) {
	t, err := template.New("install").Funcs(template.FuncMap{"lower": strings.ToLower}).Parse(installTemplate)
	if err != nil {
		return nil, err
	}
	var script bytes.Buffer
	err = t.Execute(&script, n)
	return script.Bytes(), err
}
