package eve

import (
	"encoding/base64"
	"fmt"
	"net"
	"slices"
	"strings"
)

// Files that pillar and the runner share.
const (
	StatusFile       = "/run/zedkube/EdgeNodeClusterStatus/global.json"
	KubeConfigFile   = "/persist/status/zedkube/KubeConfig/global.json"
	UpdateStatusFile = "/persist/status/zedagent/KubeClusterUpdateStatus/global.json"
	OverrideFile     = "/persist/vault/k3s-user-override.yaml"
	RegistrationFile = "/persist/vault/manifests/registration.yaml"
	KubeconfigCopy   = "/run/.kube/k3s/k3s.yaml"
)

const (
	zeroUUID     = "00000000-0000-0000-0000-000000000000"
	registration = "{apiVersion: v1, kind: ConfigMap, metadata: {name: registration, namespace: default}}\n"
)

// ConfigFile returns where the device's pillar publishes the cluster configuration.
func (d *Device) ConfigFile() string { return d.zedagentTopic("EdgeNodeClusterConfig") }

func (d *Device) zedagentTopic(name string) string {
	if d.Later {
		return "/run/zedagent/" + name + "/global.json"
	}
	return "/persist/status/zedagent/" + name + "/global.json"
}

// SetK3sVersion is the controller's setting k3s.version. Empty clears it.
func (d *Device) SetK3sVersion(version string) error {
	d.Asked = append(slices.Clip(d.Asked), version)
	err := d.set(KubeConfig, fmt.Sprintf(`{"K3sVersion":%q}`, version))
	if err == nil {
		d.K3sVersion = version
	}
	return err
}

// SetOverride is the controller's setting k3s.config.override. Empty clears it.
func (d *Device) SetOverride(text string) error {
	err := d.set(Override, text)
	if err == nil {
		d.Override = text
	}
	return err
}

func (d *Device) infoTopic() string {
	return fmt.Sprintf(`{"DeviceName":%q,"DeviceID":%q,"ProjectName":"","ProjectID":%q,"EnterpriseName":"","EnterpriseID":""}`,
		strings.ToUpper(d.Name[:1])+d.Name[1:], d.UUID, zeroUUID)
}

func id(uuid string) string {
	if uuid == "" {
		uuid = zeroUUID
	}
	return `{"UUID":"` + uuid + `","Version":""}`
}

func errorFields(message string) string {
	return fmt.Sprintf(`"Error":%q,"ErrorTime":"0001-01-01T00:00:00Z","ErrorSeverity":0,"ErrorRetryCondition":"","ErrorEntities":null`, message)
}

// clusterFields are those that the configuration and the status share.
func (d *Device) clusterFields(c *Cluster) string {
	if c == nil {
		return `"ClusterName":"","ClusterID":` + id("") + `,"ClusterInterface":"","ClusterIPPrefix":null,"IsWorkerNode":false,"JoinServerIP":"","BootstrapNode":false`
	}
	own := d.ClusterAddress
	mask := base64.StdEncoding.EncodeToString(net.CIDRMask(own.Bits(), own.Addr().BitLen()))
	return fmt.Sprintf(`"ClusterName":"sim","ClusterID":%s,"ClusterInterface":"eth1","ClusterIPPrefix":{"IP":"%v","Mask":%q},"IsWorkerNode":false,"JoinServerIP":"%v","BootstrapNode":%t`,
		id(c.ID), own.Addr(), mask, c.Founder, d.Founds(c))
}

func (d *Device) configTopic(c *Cluster) string {
	var later string
	if d.Later {
		later = fmt.Sprintf(`"Initialized":true,"Valid":%t,`, c != nil)
	}
	fields := d.clusterFields(c)
	if c == nil {
		c = &Cluster{}
	}
	return fmt.Sprintf(`{%s%s,"CipherToken":{},"ClusterType":%d,"TieBreakerNodeID":%s}`, later, fields, c.Type, id(c.TieBreaker))
}

func (d *Device) statusTopic(c *Cluster) string {
	token, failure := c.Token, ""
	if d.TokenEncrypted {
		token, failure = "", "the cluster token could not be decrypted"
	}
	return fmt.Sprintf(`{%s,"ClusterIPIsReady":%t,"EncryptedClusterToken":%q,"Error":{%s}}`,
		d.clusterFields(c), d.Has(d.ClusterAddress.Addr()), token, errorFields(failure))
}
