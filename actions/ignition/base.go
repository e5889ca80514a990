package ignition

import (
	"crypto/tls"
	"encoding/base64"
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
	tlsDir     = "/var/lib/rancher/rke2/server/tls"
	configPath = "/etc/rancher/rke2/config.yaml"
	scriptPath = "/etc/rke2-install.sh"
	cisPath    = "/opt/rke2-cis-script.sh"
	chronyPath = "/etc/chrony.conf"
)

// base returns the config that the user's Butane is merged over.
func (n Node) base() (types.Config, []string, error) {
	files, warnings, err := n.files()
	if err != nil {
		return types.Config{}, nil, err
	}
	config := emptyConfig()
	config.Storage.Files = files
	config.Systemd.Units = []types.Unit{{Name: "rke2-install.service", Enabled: new(true), Contents: new(installUnit)}}
	if n.Spec.AgentConfig.NTP.wanted() {
		config.Systemd.Units = append(config.Systemd.Units, types.Unit{Name: "chronyd.service", Enabled: new(true)})
	}
	if n.OS != OtherOS {
		config.Storage.Filesystems = []types.Filesystem{{
			Path: new("/opt"), Device: "/dev/disk/by-partlabel/p.lxroot", Format: new("btrfs"),
			MountOptions: []types.MountOption{"subvol=/@/opt"}, WipeFilesystem: new(false),
		}}
	}
	if agent := n.Spec.AgentConfig; agent.AirGappedChecksum != "" && !agent.AirGapped {
		warnings = append(warnings, "agentConfig.airGappedChecksum: ignored, as airGapped is not set")
	}
	return config, warnings, nil
}

func (n Node) files() ([]types.File, []string, error) {
	warnings, err := n.checkConfig()
	if err != nil {
		return nil, nil, fmt.Errorf("RKE2 config file: %w", err)
	}
	generated, doubts, err := n.authorities()
	if err != nil {
		return nil, nil, fmt.Errorf("certificate authorities: %w", err)
	}
	script, err := n.script()
	if err != nil {
		return nil, nil, err
	}
	generated = append(generated, file(configPath, 0o640, n.Config), file(scriptPath, 0o700, script))
	if ntp := n.Spec.AgentConfig.NTP; ntp.wanted() {
		generated = append(generated, file(chronyPath, 0o644, ntp.chrony()))
	}
	files := []types.File{file(sshdPath, 0o600, []byte(sshdConfig))}
	for i, f := range n.Spec.Files {
		converted, err := f.convert()
		if err == nil && (holds(files, f.Path) || holds(generated, f.Path)) {
			err = errors.New("this path is written already; to change a generated file, use Butane")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("files[%d] %q: %w", i, f.Path, err)
		}
		files = append(files, converted)
	}
	if n.Spec.AgentConfig.CISProfile != "" && !holds(files, cisPath) {
		files = append(files, file(cisPath, 0o700, []byte(cisScript)))
	}
	return append(files, generated...), append(warnings, doubts...), nil
}

func holds(files []types.File, name string) bool {
	return slices.ContainsFunc(files, func(f types.File) bool { return f.Path == name })
}

func file(name string, mode int, content []byte) types.File {
	return types.File{
		Node:          types.Node{Path: name, Overwrite: new(true)},
		FileEmbedded1: types.FileEmbedded1{Mode: &mode, Contents: types.Resource{Source: dataURL(content)}},
	}
}

func (f File) convert() (types.File, error) {
	if !path.IsAbs(f.Path) || path.Clean(f.Path) != f.Path {
		return types.File{}, errors.New("want an absolute path without empty, . or .. parts")
	}
	content, mode := []byte(f.Content), uint64(0o644)
	var err error
	switch f.Encoding {
	case "":
	case "base64":
		if content, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(f.Content), "")); err != nil {
			return types.File{}, fmt.Errorf("content: %w", err)
		}
	default:
		return types.File{}, fmt.Errorf("encoding %q: only base64 can be used with Ignition", f.Encoding)
	}
	if f.Permissions != "" {
		// Spec 3.3.0 would drop setuid, setgid and sticky bits.
		if mode, err = strconv.ParseUint(strings.TrimPrefix(f.Permissions, "0o"), 8, 9); err != nil {
			return types.File{}, fmt.Errorf("permissions %q: want an octal mode from 0000 to 0777", f.Permissions)
		}
	}
	if !matches(`[^:\s]*(:[^:\s]*)?`, f.Owner) {
		return types.File{}, fmt.Errorf("owner %q: want user, user:group or :group", f.Owner)
	}
	user, group, _ := strings.Cut(f.Owner, ":")
	converted := file(f.Path, int(mode), content)
	converted.User, converted.Group = account(user), types.NodeGroup(account(group))
	return converted, nil
}

func account(name string) types.NodeUser {
	if id, err := strconv.ParseUint(name, 10, 31); err == nil {
		return types.NodeUser{ID: new(int(id))}
	}
	if name == "" {
		return types.NodeUser{}
	}
	return types.NodeUser{Name: &name}
}

// checkConfig looks for what would only show once the machine has booted.
func (n Node) checkConfig() (warnings []string, err error) {
	root, err := parseMapping(n.Config)
	if err != nil {
		return nil, err
	}
	var config struct{ Server, Profile string }
	_ = root.Decode(&config) // a value of the wrong kind counts as missing
	if n.Role != Init && config.Server == "" {
		warnings = append(warnings, "RKE2 config file: has no server, so it does not say which cluster to join")
	}
	if n.Spec.AgentConfig.CISProfile != "" && config.Profile == "" {
		warnings = append(warnings, "RKE2 config file: has no profile, so it does not turn CIS mode on")
	}
	return warnings, nil
}

func (n Node) authorities() (files []types.File, warnings []string, err error) {
	if n.Authorities == nil {
		return nil, nil, nil
	}
	if n.Role != Init {
		return nil, []string{"certificate authorities: left out, as only the init role is given them"}, nil
	}
	for _, name := range []string{"server-ca", "client-ca", "etcd/peer-ca", "etcd/server-ca"} {
		cert, certErr := read(n.Authorities, name+".crt")
		key, keyErr := read(n.Authorities, name+".key")
		if err := errors.Join(certErr, keyErr); err != nil {
			return nil, nil, err
		}
		if _, err := tls.X509KeyPair(cert, key); err != nil {
			warnings = append(warnings, fmt.Sprintf("certificate authorities: %s.crt and .key are not a usable pair: %v", name, err))
		}
		files = append(files, file(path.Join(tlsDir, name+".crt"), 0o640, cert), file(path.Join(tlsDir, name+".key"), 0o600, key))
	}
	return files, warnings, nil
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

func (n NTP) chrony() []byte {
	var config []byte
	for _, server := range n.Servers {
		config = fmt.Appendf(config, "server %s\n", server)
	}
	return append(config, "driftfile /var/lib/chrony/drift\nmakestep 1.0 3\nrtcsync\n"...)
}
