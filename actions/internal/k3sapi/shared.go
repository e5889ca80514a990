package k3sapi

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Shared holds the settings in which all servers of a cluster must agree, by their
// keys in k3s's configuration. A list is joined by commas.
type Shared map[string]string

// NoServiceLB is the key of [Shared] that stands for "servicelb" in the list "disable".
const NoServiceLB = "disable: servicelb"

// Defaults returns what a server has where its configuration is silent.
func Defaults() Shared {
	return Shared{
		"cluster-cidr": "10.42.0.0/16", "service-cidr": "10.43.0.0/16", "cluster-dns": "10.43.0.10", "cluster-domain": "cluster.local",
		"flannel-backend": "vxlan", "egress-selector-mode": "agent", "secrets-encryption-provider": "aescbc",
		"disable-cloud-controller": "false", "disable-helm-controller": "false", "disable-network-policy": "false", NoServiceLB: "false",
		"secrets-encryption": "false", "embedded-registry": "false", "supervisor-metrics": "false",
		"flannel-ipv6-masq": "false", "flannel-external-ip": "false",
	}
}

// Shared returns the server's values, without those that its release does not have.
func (s Server) Shared(ctx context.Context) (Shared, error) {
	c, err := get[struct {
		ClusterIPRanges, ServiceIPRanges                                   []*net.IPNet
		ClusterDNSs                                                        []net.IP
		ClusterDomain, FlannelBackend, EgressSelectorMode, EncryptProvider string
		DisableCCM, DisableHelmController, DisableNPC, DisableServiceLB    bool
		EncryptSecrets, EmbeddedRegistry, SupervisorMetrics                bool
		FlannelIPv6Masq, FlannelExternalIP                                 bool
	}](ctx, s, "/v1-k3s/config", "node")
	if err != nil {
		return nil, err
	}
	flag := strconv.FormatBool
	shared := Shared{
		"cluster-cidr": list(c.ClusterIPRanges), "service-cidr": list(c.ServiceIPRanges), "cluster-dns": list(c.ClusterDNSs),
		"cluster-domain": c.ClusterDomain, "flannel-backend": c.FlannelBackend, "egress-selector-mode": c.EgressSelectorMode,
		"disable-cloud-controller": flag(c.DisableCCM), "disable-helm-controller": flag(c.DisableHelmController),
		"disable-network-policy": flag(c.DisableNPC), NoServiceLB: flag(c.DisableServiceLB),
		"secrets-encryption": flag(c.EncryptSecrets), "secrets-encryption-provider": c.EncryptProvider,
		"embedded-registry": flag(c.EmbeddedRegistry), "supervisor-metrics": flag(c.SupervisorMetrics),
		"flannel-ipv6-masq": flag(c.FlannelIPv6Masq), "flannel-external-ip": flag(c.FlannelExternalIP),
	}
	maps.DeleteFunc(shared, func(_, value string) bool { return value == "" })
	return shared, nil
}

func list[T fmt.Stringer](items []T) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return strings.Join(texts, ",")
}

// Unlike returns those of the settings that have another value in other.
func (s Shared) Unlike(other Shared) Shared {
	unlike := maps.Clone(s)
	maps.DeleteFunc(unlike, func(key, value string) bool { return other[key] == value })
	return unlike
}

// Keys returns the keys in order.
func (s Shared) Keys() []string { return slices.Sorted(maps.Keys(s)) }
