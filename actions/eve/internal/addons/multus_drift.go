package addons

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// multusKubeconfig has the token that Multus's pod copies once, at its start.
	multusKubeconfig = k3s.DataDir + "/agent/etc/cni/net.d/multus.d/multus.kubeconfig"
	// renewBefore is how long before its end a credential of ours is replaced.
	renewBefore = 30 * 24 * time.Hour
)

var (
	nodeIPField = regexp.MustCompile(`("nodeIP"\s*:\s*")[^"]*`)
	tokenClaims = regexp.MustCompile(`token:\s*"?[\w-]+\.([\w-]+)\.`)
)

// keepMultus installs Multus if its marker is missing, and else keeps its token good.
func (s *Steps) keepMultus(ctx context.Context) error {
	if !s.d.Has(device.MultusDone) {
		return s.InstallMultus(ctx)
	}
	return s.renewMultusToken(ctx)
}

// readdressMultus follows each start of a standalone k3s. It changes only the address, since
// the cluster's Multus may be of another release than the image's.
func (s *Steps) readdressMultus(ctx context.Context) error {
	address, _ := k3s.NodeAddress(s.d.Host) // with none, the last one is as good as any
	if s.d.Memory().Stage.Clustered() || !address.IsValid() {
		return nil
	}
	ref := actions.Ref{Kind: kube.ConfigMap, Namespace: systemNamespace, Name: "multus-cni-config"}
	live, err := kube.Get[configMap](ctx, s.d.Kubernetes, ref)
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	data := map[string]string{}
	for key, text := range live.Data {
		data[key] = nodeIPField.ReplaceAllString(text, "${1}"+netip.PrefixFrom(address, address.BitLen()).String())
	}
	digest := live.Annotations[configStamp]
	if !maps.Equal(data, live.Data) {
		digest = configDigest(fmt.Sprint(data))
		patch := map[string]any{"data": data, "metadata": map[string]any{"annotations": map[string]string{configStamp: digest}}}
		if err := kube.Set(ctx, s.d.Kubernetes, ref, patch); err != nil {
			return err
		}
	}
	set, err := kube.Get[struct {
		Spec struct{ Template kube.Object }
	}](ctx, s.d.Kubernetes, multusDaemonSet())
	if err != nil || digest == "" || set.Spec.Template.Annotations[configStamp] == digest {
		return kube.IgnoreNotFound(err)
	}
	return kube.Set(ctx, s.d.Kubernetes, multusDaemonSet(), digest, "spec", "template", "metadata", "annotations", configStamp)
}

// renewMultusToken restarts this node's pod, once for each token that is near its end or
// not valid yet. Without a good one, no pod gets a network.
func (s *Steps) renewMultusToken(ctx context.Context) error {
	content, err := files.Read(s.d.FS, multusKubeconfig, kubeconfigLimit)
	match := tokenClaims.FindSubmatch(content)
	if match == nil {
		return files.IgnoreMissing(err)
	}
	var claims struct{ Iat, Exp int64 }
	if decoded, err := base64.RawURLEncoding.DecodeString(string(match[1])); err != nil || json.Unmarshal(decoded, &claims) != nil || claims.Exp == 0 {
		return nil //nolint:nilerr // such a token has no end
	}
	from, until, now := time.Unix(claims.Iat, 0), time.Unix(claims.Exp, 0), s.d.Clock.Now()
	if now.After(from.Add(-time.Minute)) && until.Sub(now) > min(renewBefore, until.Sub(from)/2) || s.multusToken.Load() == claims.Exp {
		return nil
	}
	s.d.Log.Info("restarting Multus for a new token", zap.Time("from", from), zap.Time("until", until))
	if err := kube.DeleteAll(ctx, s.d.Kubernetes, kube.PodsOn(s.d.Identity().Node, systemNamespace, "app=multus")); err != nil {
		return err
	}
	s.multusToken.Store(claims.Exp)
	return nil
}
