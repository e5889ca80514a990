// Package ignition generates the Ignition config that turns a machine into an
// RKE2 node at its first boot. Its input is the RKE2Config resource of
// cluster-api-provider-rke2, and its output follows Ignition spec 3.3.0.
package ignition

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_3/types"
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
	Role Role
	// Version is the RKE2 release to install, such as "v1.34.1+rke2r1".
	Version string
	// Config is the content of RKE2's own config.yaml.
	Config []byte
	// Authorities, if set, holds the cluster's certificate authorities as
	// {server-ca,client-ca,etcd/peer-ca,etcd/server-ca}.{crt,key}. Only the
	// Init role is given them.
	Authorities fs.FS
	// OS defaults to SUSEMicro, or to OtherOS if the user's Butane declares
	// the variant flatcar.
	OS   OS
	Spec Spec
}

// Generate returns the node's Ignition config, as JSON. Equal nodes give equal
// bytes. The warnings name input that had no effect or looks mistaken.
func Generate(n Node) (config []byte, warnings []string, err error) {
	if err := n.check(); err != nil {
		return nil, nil, err
	}
	extra := n.Spec.AgentConfig.AdditionalUserData
	user, err := translateButane(extra.Config)
	if err == nil && extra.Strict && len(user.warnings) > 0 {
		err = fmt.Errorf("strict: %s", strings.Join(user.warnings, "; "))
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", butaneField, err)
	}
	if n.OS == "" && user.variant == "flatcar" {
		n.OS = OtherOS
	}
	base, warnings, err := n.base()
	if err != nil {
		return nil, nil, err
	}
	for _, w := range user.warnings {
		warnings = append(warnings, butaneField+": "+w)
	}
	merged := v3_3.Merge(base, user.config)
	if _, err := validate(merged); err != nil {
		return nil, nil, fmt.Errorf("%s: merged with the generated config: %w", butaneField, err)
	}
	config, err = json.Marshal(merged)
	if err == nil && n.Spec.GzipUserData {
		config, err = compressed(config)
	}
	return config, warnings, err
}

// check refuses what could not be written safely into a script or a config file.
func (n Node) check() error {
	agent := n.Spec.AgentConfig
	switch {
	case !slices.Contains([]Role{Init, Server, Worker}, n.Role):
		return fmt.Errorf("role %q: want init, server or worker", n.Role)
	case !slices.Contains([]OS{"", SUSEMicro, OtherOS}, n.OS):
		return fmt.Errorf("OS %q: want suse-micro or other", n.OS)
	case !matches(`[0-9A-Za-z][0-9A-Za-z.+_-]*`, n.Version):
		return fmt.Errorf("version %q: want an RKE2 release such as v1.34.1+rke2r1, made of letters, digits and .+_-", n.Version)
	case !matches(`([0-9A-Fa-f]{64})?`, agent.AirGappedChecksum):
		return fmt.Errorf("agentConfig.airGappedChecksum %q: want a SHA-256 as 64 hex digits", agent.AirGappedChecksum)
	case !matches(`(cis(-[0-9.]+)?)?`, agent.CISProfile):
		return fmt.Errorf("agentConfig.cisProfile %q: want cis, or a numbered profile such as cis-1.23", agent.CISProfile)
	case agent.Format != "" && agent.Format != "ignition":
		return fmt.Errorf("agentConfig.format %q: only ignition can be generated", agent.Format)
	}
	for _, server := range agent.NTP.Servers {
		if !matches(`[\w.:-]+( [\w.-]+)*`, server) {
			return fmt.Errorf("agentConfig.ntp.servers: %q is not a host name or an address", server)
		}
	}
	if strings.ContainsRune(strings.Join(slices.Concat(n.Spec.PreRKE2Commands, n.Spec.PostRKE2Commands), ""), 0) {
		return errors.New("preRKE2Commands or postRKE2Commands: a shell script cannot hold a NUL character")
	}
	return nil
}

func matches(pattern, s string) bool {
	return regexp.MustCompile(`^(?:` + pattern + `)$`).MatchString(s)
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
