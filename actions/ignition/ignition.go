// Package ignition generates the Ignition config that turns a machine into an
// RKE2 node at its first boot. [ParseSpec] and [Select] read the manifests of
// cluster-api-provider-rke2 into a [Spec], and [Generate] makes of it a config
// that follows Ignition spec 3.3.0.
package ignition

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_3/types"
	"github.com/coreos/ignition/v2/config/validate"
	"go.yaml.in/yaml/v3"
)

// MaxInput is the size, in bytes, of the largest document or file accepted.
const MaxInput = 4 << 20

// Role is a node's part in its cluster.
type Role string

// The roles.
const (
	// Init is the server that founds the cluster.
	Init Role = "init"
	// Server joins the control plane.
	Server Role = "server"
	// Worker joins as an agent.
	Worker Role = "worker"
)

// OS is the kind of image that a node boots.
type OS string

// The images differ in one thing: on SUSE Micro, /opt is a btrfs subvolume that
// Ignition has to mount before it writes there.
const (
	SUSEMicro OS = "suse-micro"
	OtherOS   OS = "other"
)

// Node is everything that goes into one machine's config.
type Node struct {
	// Role follows the Spec's Kind if it is empty. A control plane's node is
	// then Init, or Server if Config names a server to join.
	Role Role
	// Version is the RKE2 release to install, such as "v1.34.1+rke2r1". It
	// defaults to the Spec's.
	Version string
	// Config, if not nil, is an RKE2 config.yaml with what the Spec does not
	// say, such as the token. Its values win over the Spec's; lists are joined.
	Config []byte
	// Authorities, if set, holds the cluster's certificate authorities as
	// {server-ca,client-ca,etcd/peer-ca,etcd/server-ca}.{crt,key}. Only the
	// Init role is given them.
	Authorities fs.FS
	// FilesDir is the directory that Butane's local and trees read from.
	FilesDir string
	// OS defaults to SUSEMicro, or to OtherOS if the user's Butane declares
	// the variant flatcar.
	OS   OS
	Spec Spec
}

// Generate returns the node's Ignition config, as JSON. Equal nodes give equal
// bytes. The warnings name input that had no effect or looks mistaken.
func Generate(n Node) (config []byte, warnings []string, err error) {
	d := draft{Node: n, placeholders: newPlaceholders(n.Spec.template), settings: map[string]*yaml.Node{}, written: map[string]bool{}}
	if d.own, err = parseOwnConfig(n.Config); err != nil {
		return nil, nil, fmt.Errorf("RKE2 config file: %w", err)
	}
	if d.Role, err = n.role(d.own); err != nil {
		return nil, nil, err
	}
	d.scan("the RKE2 config file", string(n.Config))
	d.chooseVersion()
	d.check()
	d.translateButane()
	base := d.base()
	if warnings, err = d.outcome(); err != nil {
		return nil, nil, err
	}
	merged := v3_3.Merge(base, d.butane.config)
	if _, err := problems(validate.ValidateWithContext(merged, nil)); err != nil {
		return nil, nil, fmt.Errorf("%s: merged with the generated config: %w", butaneField, err)
	}
	config, err = json.Marshal(merged)
	if err == nil && n.Spec.GzipUserData {
		config, err = compressed(config)
	}
	return config, warnings, err
}

func (n Node) role(own ownConfig) (Role, error) {
	kind := n.Spec.Kind
	switch server := kind.controlPlane() || n.Spec.forServer; {
	case n.Role == "" && server && own.has("server"):
		return Server, nil
	case n.Role == "" && server:
		return Init, nil
	case n.Role == "" && kind != "":
		return Worker, nil
	case !slices.Contains([]Role{Init, Server, Worker}, n.Role):
		return "", fmt.Errorf("role %q: want init, server or worker", n.Role)
	case !kind.allows(n.Role):
		return "", fmt.Errorf("role %q: an %s does not describe such a node", n.Role, kind)
	}
	return n.Role, nil
}

// base returns the config that the user's Butane is merged over.
func (d *draft) base() types.Config {
	agent := d.Spec.AgentConfig
	d.write(sshdPath, 0o600, sshdConfig)
	d.join()
	d.agent()
	if d.Role != Worker {
		d.server()
	}
	d.registries()
	d.userFiles()
	if agent.CISProfile != "" && !d.amongFiles(cisPath) {
		d.write(cisPath, 0o700, cisScript)
	}
	d.authorities()
	d.write(configPath, 0o640, d.config())
	d.write(scriptPath, 0o700, d.script())

	config := emptyConfig()
	config.Systemd.Units = []types.Unit{{Name: "rke2-install.service", Enabled: new(true), Contents: new(installUnit)}}
	if agent.NTP.wanted() {
		d.write(chronyPath, 0o644, agent.NTP.chrony())
		config.Systemd.Units = append(config.Systemd.Units, types.Unit{Name: "chronyd.service", Enabled: new(true)})
	}
	config.Storage.Files = d.files
	if d.OS == SUSEMicro || d.OS == "" && d.butane.variant != "flatcar" {
		config.Storage.Filesystems = []types.Filesystem{{
			Path: new("/opt"), Device: "/dev/disk/by-partlabel/p.lxroot", Format: new("btrfs"),
			MountOptions: []types.MountOption{"subvol=/@/opt"}, WipeFilesystem: new(false),
		}}
	}
	return config
}

func emptyConfig() types.Config {
	return types.Config{Ignition: types.Ignition{Version: types.MaxVersion.String()}}
}

// compressed returns a config that Ignition replaces with the given one.
func compressed(config []byte) ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(config)
	if err = errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	outer := emptyConfig()
	outer.Ignition.Config.Replace = types.Resource{Source: dataURL(packed.Bytes()), Compression: new("gzip")}
	return json.Marshal(outer)
}

func dataURL(content []byte) *string {
	return new("data:;base64," + base64.StdEncoding.EncodeToString(content))
}
