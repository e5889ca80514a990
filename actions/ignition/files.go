package ignition

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_3/types"
)

const (
	sshdPath   = "/etc/ssh/sshd_config.d/010-rke2.conf"
	configPath = rke2Dir + "config.yaml"
	scriptPath = "/etc/rke2-install.sh"
	cisPath    = "/opt/rke2-cis-script.sh"
	chronyPath = "/etc/chrony.conf"
)

// write adds a file, and returns it until the next is added.
func (d *draft) write(name string, mode int, content string) *types.File {
	if !path.IsAbs(name) || path.Clean(name) != name {
		d.refuse("path", name, "an absolute path without empty, . or .. parts")
	} else if d.written[name] {
		d.failf("%s: this path is written twice; to change a generated file, use Butane", name)
	}
	d.written[name] = true
	d.files = append(d.files, types.File{
		Node:          types.Node{Path: name, Overwrite: new(true)},
		FileEmbedded1: types.FileEmbedded1{Mode: &mode, Contents: types.Resource{Source: dataURL([]byte(content))}},
	})
	return &d.files[len(d.files)-1]
}

// derive writes a file that a field of the manifest calls for, unless the user brings that file.
func (d *draft) derive(name string, mode int, content func() string) {
	if d.amongFiles(name) || d.butane.fills(name) {
		d.warnf("%s: your own file takes the place of the one that the manifest's settings call for", name)
		return
	}
	d.write(name, mode, content())
}

func (d *draft) amongFiles(name string) bool {
	return slices.ContainsFunc(d.Spec.Files, func(f File) bool { return f.Path == name })
}

func (d *draft) userFiles() {
	for i, f := range d.Spec.Files {
		field := fmt.Sprintf("files[%d] %q", i, f.Path)
		d.filled(fmt.Sprintf("files[%d].path", i), f.Path)
		mode, content := d.mode(field+": permissions", f.Permissions), d.content(field, f)
		file := d.write(f.Path, mode, content)
		if d.filled(field, f.Owner) && d.want(field+": owner", f.Owner, ` *[^:\s]* *(: *[^:\s]* *)?`, "user, user:group or :group") {
			user, group, _ := strings.Cut(f.Owner, ":")
			file.User, file.Group = account(user), types.NodeGroup(account(group))
		}
	}
}

func (d *draft) content(field string, f File) string {
	content := f.Content
	switch from := f.ContentFrom; {
	case from == nil:
		d.scan(field, content)
	case (from.Secret == nil) == (from.ConfigMap == nil):
		d.failf("%s: contentFrom: want either secret or configMap", field)
	case from.Secret != nil:
		content = d.object(field, secret, from.Secret.Reference).need(from.Secret.Key)
	default:
		content = d.object(field, configMap, from.ConfigMap.Reference).need(from.ConfigMap.Key)
	}
	if d.want(field+": encoding", f.Encoding, `base64|`, "base64 or none, as the gzip encodings are for cloud-init") && f.Encoding != "" {
		return d.fromBase64(field+": content", content)
	}
	return content
}

// mode reads permissions. Without a leading zero they are octal, as for chmod,
// unless they make sense only as the decimal number that the provider takes
// them for: "420" is 0644.
func (d *draft) mode(field, permissions string) int {
	if permissions == "" {
		return 0o644
	}
	const bits = 12
	digits := strings.TrimSpace(permissions)
	octal, notOctal := strconv.ParseUint(digits, 8, bits)
	number, notNumber := strconv.ParseUint(digits, 0, bits)
	switch {
	case notNumber == nil && (digits[0] == '0' || plausible(number) && (notOctal != nil || !plausible(octal))):
		return int(number)
	case notOctal != nil:
		d.refuse(field, permissions, "an octal mode from 0000 to 7777")
	case notNumber == nil && plausible(number):
		d.warnf("%s %q: read as %#o, where the provider reads %#o; write it with a leading zero", field, permissions, octal, number)
	}
	return int(octal)
}

// plausible reports whether the owner may read, nobody may do more than the
// owner, and whoever may write may read.
func plausible(mode uint64) bool {
	owner, rest := mode>>6, (mode>>3|mode)&7
	return owner&^3 == 4 && rest&^owner == 0 && (mode&0o222<<1)&^mode == 0
}

func account(name string) types.NodeUser {
	name = strings.TrimSpace(name)
	if id, err := strconv.ParseUint(name, 10, 31); err == nil {
		return types.NodeUser{ID: new(int(id))}
	}
	if name == "" {
		return types.NodeUser{}
	}
	return types.NodeUser{Name: &name}
}

func (d *draft) authorities() {
	if d.Authorities == nil {
		return
	}
	if d.Role != Init {
		d.warnf("certificate authorities: left out, as only the init role is given them")
		return
	}
	for _, name := range []string{"server-ca", "client-ca", "etcd/peer-ca", "etcd/server-ca"} {
		cert, certErr := read(d.Authorities, name+".crt")
		key, keyErr := read(d.Authorities, name+".key")
		if err := errors.Join(certErr, keyErr); err != nil {
			d.failf("certificate authorities: %w", err)
			return
		}
		if _, err := tls.X509KeyPair(cert, key); err != nil {
			d.warnf("certificate authorities: %s.crt and .key are not a usable pair: %v", name, err)
		}
		name = path.Join(d.dataDir(), "server/tls", name)
		d.write(name+".crt", 0o640, string(cert))
		d.write(name+".key", 0o600, string(key))
	}
}

func read(fsys fs.FS, name string) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, MaxInput+1))
	if len(content) > MaxInput {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes", name, MaxInput)
	}
	return content, err
}

func (n NTP) wanted() bool { return len(n.Servers) > 0 && (n.Enabled == nil || *n.Enabled) }

func (n NTP) chrony() string {
	var config []byte
	for _, server := range n.Servers {
		config = fmt.Appendf(config, "server %s\n", server)
	}
	return string(config) + "driftfile /var/lib/chrony/drift\nmakestep 1.0 3\nrtcsync\n"
}
