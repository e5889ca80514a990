package pillar

import (
	"cmp"
	"net"
	"net/netip"
	"time"
)

const (
	clusterStatusTopic = "/run/zedkube/EdgeNodeClusterStatus/global.json"
	kubeConfigTopic    = "/persist/status/zedkube/KubeConfig/global.json"
	updateStatusTopic  = "/persist/status/zedagent/KubeClusterUpdateStatus/global.json"
	registrationFile   = "/persist/vault/manifests/registration.yaml"

	clusterInterface = "eth1"
	zeroUUID         = "00000000-0000-0000-0000-000000000000"
)

// registration is what a controller would have a base-mode cluster run.
const registration = `apiVersion: v1
kind: ConfigMap
metadata:
  name: lab-registration
  namespace: kube-system
data:
  controller: nodelab
`

// The types below have the fields of pillar's own, in its order.

type nodeInfo struct {
	DeviceName, DeviceID         string
	ProjectName, ProjectID       string
	EnterpriseName, EnterpriseID string
}

type kubeConfig struct{ K3sVersion string }

type versionedID struct{ UUID, Version string }

type errorAndTime struct {
	Error               string
	ErrorTime           time.Time
	ErrorSeverity       int
	ErrorRetryCondition string
	ErrorEntities       []string
}

type cipherBlock struct {
	CipherBlockID, CipherContextID string
	IsCipher                       bool
	errorAndTime
}

type membership struct {
	ClusterName      string
	ClusterID        versionedID
	ClusterInterface string
	ClusterIPPrefix  *net.IPNet
	IsWorkerNode     bool
	JoinServerIP     string
	BootstrapNode    bool
}

type clusterConfig struct {
	membership
	CipherToken, CipherGzipRegistrationManifestYaml cipherBlock
	ClusterType                                     ClusterType
	TieBreakerNodeID                                versionedID
}

type clusterStatus struct {
	membership
	ClusterIPIsReady      bool
	EncryptedClusterToken string
	Error                 errorAndTime
}

type loadBalancer struct{ Interface, IPPrefix string }

type laterConfig struct {
	Initialized, Valid bool
	clusterConfig
	EnableNativeK8SOrchestration bool
	LBInterfaces                 []loadBalancer
	MasterNodeIDs                []string
}

type laterStatus struct {
	clusterStatus
	LBInterfaces  []loadBalancer
	LBIPPrefixes  []string
	LBConfigError errorAndTime
}

type updateStatus struct {
	CurrentNode                  string
	Component, Status            int
	DestinationKubeUpdateVersion int
	errorAndTime
}

func (c Cluster) membership(device Device) membership {
	return membership{
		ClusterName:      "lab",
		ClusterID:        versionedID{UUID: c.ID},
		ClusterInterface: clusterInterface,
		ClusterIPPrefix:  ipNet(device.ClusterAddress),
		JoinServerIP:     c.Founder.String(),
		BootstrapNode:    c.Founder == device.ClusterAddress.Addr(),
	}
}

func (c Cluster) config(device Device) clusterConfig {
	return clusterConfig{
		membership:       c.membership(device),
		CipherToken:      cipherBlock{CipherBlockID: c.ID, IsCipher: true},
		ClusterType:      c.Type,
		TieBreakerNodeID: versionedID{UUID: cmp.Or(c.TieBreaker, zeroUUID)},
	}
}

func (c clusterConfig) later() laterConfig {
	if c.ClusterID.UUID == "" {
		c.ClusterID.UUID, c.TieBreakerNodeID.UUID = zeroUUID, zeroUUID
	}
	return laterConfig{Initialized: true, Valid: c.ClusterID.UUID != zeroUUID, clusterConfig: c}
}

func (c Cluster) status(device Device, addressReady bool) clusterStatus {
	return clusterStatus{membership: c.membership(device), ClusterIPIsReady: addressReady, EncryptedClusterToken: c.Token}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
