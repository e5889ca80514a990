package addons

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	multusFile        = device.MultusFile
	multusPlaceholder = "IPAddressReplaceMe"
	appNamespace      = "eve-kube-app"
)

func multusDaemonSet() actions.Ref {
	return actions.Ref{Kind: kube.DaemonSet, Namespace: systemNamespace, Name: "kube-multus-ds"}
}

type configMap struct {
	kube.Object
	Data map[string]string
}

func (s *Steps) multus() addOn {
	return addOn{
		AddOn: actions.AddOn{
			Name: "multus", Loss: "Multus does not work yet, so applications have no network.",
			Wanted: always, Files: []string{multusFile}, Apply: onHost(s.InstallMultus), Remove: onHost(s.RemoveMultus),
			Tend: onHost(s.keepMultus), Refresh: onHost(s.readdressMultus),
			Missing: func(ctx context.Context, host actions.Host) string {
				return kube.NotUp(ctx, host.Kubernetes, multusDaemonSet())
			},
			Watches: []actions.Query{kube.Only(multusDaemonSet())},
		},
		tended:  true,
		release: func() component { return component{pillar.Multus, multusDaemonSet(), s.d.Shipped().Multus} },
		footprint: footprint{
			roots: []actions.Ref{multusDaemonSet(), namespaceRef(appNamespace)},
			lacks: func(ctx context.Context) string {
				return s.idle(ctx, kube.DaemonSet, systemNamespace, multusDaemonSet().Name)
			},
			manifests: shippedAs(func() string { return s.d.Shipped().Multus }, multusFile), complete: s.completeMultus,
		},
	}
}

// InstallMultus applies Multus and makes the applications' namespace.
func (s *Steps) InstallMultus(ctx context.Context) error {
	if s.d.Has(device.MultusDone) {
		return nil
	}
	if err := s.applyMultus(ctx); err != nil {
		return err
	}
	return s.d.Mark(device.MultusDone)
}

func (s *Steps) applyMultus(ctx context.Context) error {
	m, err := s.completeMultus(ctx, "", []string{multusFile})
	if err != nil {
		return err
	}
	return s.applyForward(ctx, m)
}

func (s *Steps) completeMultus(ctx context.Context, _ string, names []string) (kube.Manifest, error) {
	prefix, err := s.multusPrefix(ctx)
	if err != nil {
		return nil, err
	}
	m, err := s.read(names...)
	if err != nil {
		return nil, err
	}
	for i := range m {
		m[i].JSON = bytes.ReplaceAll(m[i].JSON, []byte(multusPlaceholder), []byte(prefix.String()))
	}
	if err := s.stampMultus(ctx, m); err != nil {
		return nil, err
	}
	return slices.Insert(m, 0, kube.Bare(namespaceRef(appNamespace))), nil
}

// multusPrefix returns the addresses that eve-bridge takes for the nodes' own.
func (s *Steps) multusPrefix(ctx context.Context) (netip.Prefix, error) {
	if s.d.Memory().Stage.Clustered() {
		join, err := s.d.Join()
		return join.Address.Masked(), err
	}
	var address netip.Addr
	err := s.d.Await(ctx, time.Second, func() string {
		var err error
		address, err = k3s.NodeAddress(s.d.Host)
		return input.Missing("an address on the default route", err)
	})
	return netip.PrefixFrom(address, address.BitLen()), err
}

// stampMultus stamps the manifest, unless cluster-init.sh has installed the same
// configuration: a first stamp would restart those pods for nothing.
func (s *Steps) stampMultus(ctx context.Context, m kube.Manifest) error {
	i := slices.IndexFunc(m, func(item kube.Item) bool { return item.Kind == kube.ConfigMap })
	if i < 0 {
		return fmt.Errorf("%s: holds no ConfigMap", multusFile)
	}
	var wanted configMap
	if err := json.Unmarshal(m[i].JSON, &wanted); err != nil {
		return fmt.Errorf("%s: %v: %w", multusFile, m[i].Ref, err)
	}
	live, err := kube.Get[configMap](ctx, s.d.Kubernetes, m[i].Ref)
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	if live.Annotations[configStamp] == "" && maps.Equal(live.Data, wanted.Data) {
		return nil
	}
	return stamp(m, fmt.Sprint(wanted.Data))
}

// RemoveMultus deletes Multus, but not the applications' namespace. It is the
// last removal, so it declares base mode.
func (s *Steps) RemoveMultus(ctx context.Context) error {
	if err := s.d.Unmark(device.MultusDone); err != nil {
		return err
	}
	m, err := s.read(multusFile)
	if err != nil {
		return err
	}
	if err := m.Delete(ctx, s.d.Kubernetes); err != nil {
		return err
	}
	if err := s.awaitPurged(ctx, m.Refs(kube.CRD)); err != nil {
		return err
	}
	return s.d.Mark(device.StorageRemoved, device.BaseMode)
}
