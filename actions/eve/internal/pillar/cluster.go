package pillar

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"regexp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	zeroUUID = "00000000-0000-0000-0000-000000000000"

	highAvailability actions.ClusterType = 3
)

var (
	interfaceShape = regexp.MustCompile(`^[[:graph:]]{1,64}$`)
)

// Join is all that the two cluster topics say. Its zero value is "no cluster".
type Join struct {
	actions.Cluster
	Interface string    `json:"interface"`
	Token     k3s.Token `json:"token"`
	// TieBreaker is a device's UUID, or empty.
	TieBreaker string `json:"tieBreaker,omitempty"`
	Worker     bool   `json:"worker,omitempty"`
	// LoadBalancer is what kube-vip is to serve. Only a founder is told.
	LoadBalancer LoadBalancer `json:"loadBalancer,omitzero"`
	// Later says that the config came from [actions.LaterClusterConfigTopic].
	Later bool `json:"later,omitempty"`
}

// Caveat says what is amiss with a wish that is followed all the same.
func (j Join) Caveat() error {
	if j.Type != highAvailability {
		return nil
	}
	path := actions.ClusterConfigTopic
	if j.Later {
		path = actions.LaterClusterConfigTopic
	}
	return input.Unusable(path, "ClusterType 3 has no behaviour of its own: the add-ons stay, and are not updated")
}

// LoadBalancer is a range of service addresses on an interface.
type LoadBalancer struct {
	Interface string `json:"interface"`
	IPPrefix  string `json:"ipPrefix"`
}

type identifier struct{ UUID string }

// value returns the UUID, which is empty if it is unset.
func (id identifier) value() (uuid string, ok bool) {
	if id.UUID == zeroUUID {
		return "", true
	}
	return strings.ToLower(id.UUID), IsUUID(id.UUID)
}

type clusterConfig struct {
	Initialized, Valid          *bool
	ClusterID, TieBreakerNodeID identifier
	ClusterType                 *actions.ClusterType
}

type clusterStatus struct {
	ClusterID        identifier
	ClusterInterface string
	ClusterIPPrefix  struct {
		IP   string
		Mask net.IPMask
	}
	ClusterIPIsReady, IsWorkerNode bool
	JoinServerIP                   string
	BootstrapNode                  *bool
	EncryptedClusterToken          k3s.Token // plain text, despite the name
	LBInterfaces                   []LoadBalancer
	Error                          struct{ Error string }
}

// ReadJoin makes one wish of the cluster's config and status. With an error,
// which is [input.Pending] or joins some [*input.Error], the wish is unknown.
//
// Later releases of EVE publish the config anew at each boot, so there a missing
// one means nothing, nor does a stale "no cluster" at the old path.
// expectLater says that the node is known to run such a release.
func ReadJoin(fsys actions.FS, expectLater bool) (Join, error) {
	later, configPath := files.Present(fsys, LaterNodeInfoTopic) || files.Present(fsys, actions.LaterClusterConfigTopic), actions.ClusterConfigTopic
	if later {
		configPath = actions.LaterClusterConfigTopic
	}
	config, configID, configErr := readCluster(fsys, configPath, func(c clusterConfig) identifier { return c.ClusterID })
	status, statusID, statusErr := readCluster(fsys, actions.ClusterStatusTopic, func(s clusterStatus) identifier { return s.ClusterID })
	if err := errors.Join(files.IgnoreMissing(configErr), files.IgnoreMissing(statusErr)); err != nil {
		return Join{}, err
	}

	switch {
	case errors.Is(configErr, fs.ErrNotExist) && later, configID == "" && expectLater && !later, isFalse(config.Initialized):
		return Join{}, input.Pending("pillar to publish " + actions.LaterClusterConfigTopic)
	case configID == "" && statusID == "":
		return Join{}, nil
	case isFalse(config.Valid) && configID != "":
		return Join{}, input.Unusable(configPath, "names cluster %s, yet is marked as not valid", configID)
	case statusID == "":
		return Join{}, input.Pending("pillar to publish the status of cluster " + configID)
	}
	join, err := status.join(statusID)
	switch {
	case err != nil:
		return Join{}, err
	case configID == "":
		return Join{}, input.Pending("pillar to withdraw the status of cluster " + statusID + ", which has no config")
	case configID != statusID:
		return Join{}, input.Pending("pillar's status, of cluster " + statusID + ", to follow its config, of cluster " + configID)
	}
	join.Type, join.Later = config.clusterType(fsys), later
	if join.Type < 0 || join.Type > highAvailability {
		return Join{}, input.Unusable(configPath, "ClusterType %d is not one that EVE defines", join.Type)
	}
	if uuid, ok := config.TieBreakerNodeID.value(); ok {
		join.TieBreaker = uuid
	}
	return join, nil
}

func readCluster[T any](fsys actions.FS, path string, idOf func(T) identifier) (T, actions.ClusterID, error) {
	topic, err := input.ReadShared[T](fsys, path)
	if err != nil {
		return topic, "", err
	}
	uuid, ok := idOf(topic).value()
	if !ok {
		return topic, "", input.Unusable(path, "ClusterID.UUID %.80q is not a UUID", uuid)
	}
	return topic, actions.ClusterID(uuid), nil
}

func isFalse(b *bool) bool { return b != nil && !*b }

// clusterType follows EVE for a config from before there were types.
func (c clusterConfig) clusterType(fsys actions.FS) actions.ClusterType {
	switch {
	case c.ClusterType != nil:
		return *c.ClusterType
	case files.Present(fsys, actions.RegistrationFile):
		return actions.BaseCluster
	}
	return actions.ReplicatedCluster
}

func (s clusterStatus) join(id actions.ClusterID) (Join, error) {
	unusable := func(format string, args ...any) (Join, error) {
		return Join{}, input.Unusable(actions.ClusterStatusTopic, format, args...)
	}
	own, ownOK := parseAddress(s.ClusterIPPrefix.IP)
	server, serverOK := parseAddress(s.JoinServerIP)
	ones, bits := s.ClusterIPPrefix.Mask.Size()
	ones -= bits - own.BitLen() // an IPv4 mask may come in 16 bytes
	token := s.EncryptedClusterToken

	switch {
	case token == "" && s.Error.Error != "":
		return unusable("pillar has no token for the cluster: %.200s", s.Error.Error)
	case !ownOK:
		return unusable("ClusterIPPrefix.IP %.80q is not a host's address", s.ClusterIPPrefix.IP)
	case bits < own.BitLen() || ones <= 0:
		return unusable("ClusterIPPrefix.Mask is not a network mask for %v", own)
	case !serverOK || server.Is4() != own.Is4():
		return unusable("JoinServerIP %.80q is not an address that %v can reach", s.JoinServerIP, own)
	case s.BootstrapNode == nil:
		return unusable("BootstrapNode is missing")
	case !interfaceShape.MatchString(s.ClusterInterface):
		return unusable("ClusterInterface %.80q is not an interface's name", s.ClusterInterface)
	case token == "":
		return Join{}, input.Pending("pillar to decrypt the token of cluster " + id)
	case !token.Usable():
		return unusable("k3s would not accept the cluster token: it has a control character, or the shape of a bootstrap token or a broken full token")
	case !s.ClusterIPIsReady:
		return Join{}, input.Pending("the cluster address " + own.String() + " to be ready on " + s.ClusterInterface)
	}

	join := Join{
		Cluster:   actions.Cluster{ID: id, Role: actions.Joining, Address: netip.PrefixFrom(own, ones), JoinServer: server},
		Interface: s.ClusterInterface, Token: token, Worker: s.IsWorkerNode,
	}
	if *s.BootstrapNode {
		join.Role = actions.Founding
	}
	if len(s.LBInterfaces) > 0 {
		join.LoadBalancer = s.LBInterfaces[0]
	}
	return join, nil
}

func parseAddress(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	address = address.Unmap()
	return address, err == nil && address.Zone() == "" && !address.IsUnspecified() && !address.IsMulticast()
}

// ReadToken returns the token in the status, whether or not the rest is usable.
func ReadToken(fsys actions.FS) k3s.Token {
	status, _ := input.ReadJSON[clusterStatus](fsys, actions.ClusterStatusTopic) // what was decoded is enough
	return status.EncryptedClusterToken
}
