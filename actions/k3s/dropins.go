package k3s

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

const (
	apiPort        = k3sapi.Port
	clusterDropIn  = "01-clusterconfig.yaml"
	overrideDropIn = "99-k3s-config-user-overrides.yaml"
)

// config is what one start of k3s is told.
type config struct {
	// join is zero on a standalone node.
	join Join
	// server is whom to join or reconcile with. A node that founds has none.
	server netip.Addr
	// authority is the CA that the server must have, in PEM. Without it k3s trusts none,
	// and a member takes its keys from its own data.
	authority []byte
	// token is a standalone node's, if its token file will not do.
	token Token
	// alone says that a standalone node has no network.
	alone bool
	// taken is what a member has from its cluster, in place of its image's settings.
	taken    k3sapi.Shared
	override []byte
}

// settings are the keys that we set in k3s's configuration.
type settings struct {
	NodeName     string   `yaml:"node-name,omitempty"`
	Datastore    string   `yaml:"datastore-endpoint,omitempty"`
	ClusterInit  bool     `yaml:"cluster-init,omitempty"`
	Server       string   `yaml:"server,omitempty"`
	Token        Token    `yaml:"token,omitempty"`
	TLSSAN       []string `yaml:"tls-san,omitempty"`
	FlannelIface string   `yaml:"flannel-iface,omitempty"`
	NodeIP       string   `yaml:"node-ip,omitempty"`
	Registries   string   `yaml:"private-registry,omitempty"`
}

func (s settings) encode() []byte {
	content, _ := yaml.Marshal(s) // strings and lists always encode
	if string(content) == "{}\n" {
		return nil
	}
	return content
}

func (c config) cluster() settings {
	j := c.join
	if j.ID == "" && c.alone {
		return settings{Token: c.token, FlannelIface: loneLink, NodeIP: loneAddress().String()}
	} else if j.ID == "" {
		return settings{Token: c.token}
	}
	if j.Role == actions.Agent {
		return settings{Server: "https://" + j.Endpoint, Token: j.Token}
	}
	s := settings{ClusterInit: !c.server.IsValid(), Token: j.Token, FlannelIface: j.Interface, NodeIP: j.Address.Addr().String()}
	if c.server.IsValid() {
		s.Server = "https://" + netip.AddrPortFrom(c.server, apiPort).String()
		s.Token = j.Token.Password().tiedTo(c.authority)
	}
	if j.Role == actions.Founding {
		s.TLSSAN = []string{j.JoinServer.String()}
	}
	return s
}

// dropIns is the content of each drop-in that is ours, by its name. An empty one is not to exist.
type dropIns map[string][]byte

func (s *Steps) dropIns(c config) (dropIns, error) {
	more, err := s.Platform.DropIns(c.join)
	if err != nil {
		return nil, err
	}
	ours := dropIns{
		nameDropIn:      settings{NodeName: s.Owner.NodeName()}.encode(),
		clusterDropIn:   c.cluster().encode(),
		datastoreDropIn: nil,
		takenDropIn:     nil,
		overrideDropIn:  nil,
		uncheckedDropIn: nil,
	}
	if s.last().etcd.barred {
		ours[uncheckedDropIn] = []byte(uncheckedEtcd)
	}
	for name, content := range more {
		ours[path.Base(name)] = content
	}
	if len(c.taken) > 0 {
		below, err := s.merge(ours)
		if err != nil {
			return nil, err
		}
		ours[takenDropIn] = below.adopt(c.taken)
	}
	ours[overrideDropIn], _ = withoutRegistries(c.override)
	if c.join.ID == "" && s.usesSQLite(ours) {
		ours[datastoreDropIn] = settings{Datastore: syncedSQLite}.encode()
	}
	return ours, nil
}

// writeDropIns writes each of our drop-ins whole, or removes it.
func (s *Steps) writeDropIns(c config) error {
	ours, err := s.dropIns(c)
	if err == nil && len(ours[datastoreDropIn]) > 0 {
		err = s.makeDBDir()
	}
	if _, registries := withoutRegistries(c.override); err == nil && s.Layout.Config != "" {
		err = s.writeOwnConfig(registries)
	}
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		if len(ours[name]) == 0 {
			err = files.Remove(s.FS, s.Layout.dropIn(name))
		} else {
			err = files.Update(s.FS, s.Layout.dropIn(name), ours[name], 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inputs sums up what the drop-ins are made from, and what else calls for a restart.
func (s *Steps) inputs() string {
	var join Join
	if s.Memory().Stage.Clustered() || s.isAgent() {
		join, _ = s.Cluster.Join() // a start would wait for them
	}
	override, _ := s.override()
	return digest(fmt.Append(override, join.Address, join.JoinServer, join.Endpoint, join.Interface, string(s.tokenInput(join)), s.last().deletions, s.hostLimits()))
}

// configuredToken returns the token that k3s was last started with, or "" if it
// was left to use its token file.
func (s *Steps) configuredToken() Token { return s.clusterSettings().Token.Password() }

// clusterSettings returns those that k3s was last started with, as far as they can be read.
func (s *Steps) clusterSettings() settings {
	content, _ := files.Read(s.FS, s.Layout.dropIn(clusterDropIn), ConfigLimit) // no content has no settings
	read, err := files.Decode(s.FS, content, func(content []byte) (read settings, err error) {
		err = yaml.Unmarshal(content, &read)
		return read, err
	})
	if err != nil {
		return settings{}
	}
	return read
}
