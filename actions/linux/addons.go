package linux

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const addOnPause = 5 * time.Minute

const addOnFails actions.Remedy = `Add-on fails: correct what the message names. The node tries again every 5 min, ` +
	`and at once when its configuration changes.`

// addOn is one that the configuration asks for.
type addOn struct {
	name string
	// stamp changes whenever it is to be applied again. That of a known add-on is its version.
	stamp string
	// sources are its files. A known add-on's second one is for the user to change, and is applied only once.
	sources []actions.ManifestSource
	known   bool
}

// applied is what [addOnsFile] says of an add-on.
type applied struct {
	Stamp     string        `json:"stamp"`
	Workloads []actions.Ref `json:"workloads,omitempty"`
}

// addOns lists those that a server is to apply, in order.
func (n *Node) addOns() (all []addOn, err error) {
	if n.Memory().Stage == actions.StageAgent {
		return nil, nil
	}
	known := func(wanted bool, name, base, version string, names ...string) {
		a := addOn{name: name, stamp: version, known: true}
		for _, file := range names {
			a.sources = append(a.sources, actions.ManifestSource{URL: strings.TrimSuffix(base, "/") + "/" + version + "/" + file})
		}
		if wanted {
			all = append(all, a)
		}
	}
	on, urls, versions := n.settings.AddOns, n.settings.URLs, n.settings.Versions
	known(on.Multus, "multus", urls.Multus, versions.Multus, "deployments/multus-daemonset.yml")
	known(on.KubeVirt, "kubevirt", urls.KubeVirt, versions.KubeVirt, "kubevirt-operator.yaml", "kubevirt-cr.yaml")
	known(on.CDI, "cdi", urls.CDI, versions.CDI, "cdi-operator.yaml", "cdi-cr.yaml")
	known(on.Longhorn, "longhorn", urls.Longhorn, versions.Longhorn, "deploy/longhorn.yaml")
	for _, m := range n.settings.Manifests {
		a := addOn{name: cmp.Or(m.Path, m.URL), stamp: cmp.Or(m.SHA256, stampOf(n.FS, m.Path)), sources: []actions.ManifestSource{m}}
		if a.stamp == "" {
			err = errors.Join(err, input.Unusable(m.Path, "is not applied, since it is missing"))
		} else {
			all = append(all, a)
		}
	}
	return all, err
}

// stampOf tells one version of a file from another, and is "" if there is none.
func stampOf(fsys actions.FS, name string) string {
	info, err := fsys.Stat(name)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

func (n *Node) applied() map[string]applied {
	noted, _ := input.ReadJSON[map[string]applied](n.FS, addOnsFile) // without it, all are applied again
	if noted == nil {
		return map[string]applied{}
	}
	return noted
}

func (n *Node) dueAddOns() ([]addOn, error) {
	all, err := n.addOns()
	if len(all) == 0 {
		return nil, err
	}
	noted := n.applied()
	return slices.DeleteFunc(all, func(a addOn) bool { return noted[a.name].Stamp == a.stamp }), err
}

// ApplyAddOns implements [actions.Linux]. One that fails holds up no other.
func (n *Node) ApplyAddOns(ctx context.Context) (err error) {
	due, _ := n.dueAddOns() // status tells of a missing file
	for _, a := range due {
		workloads, failure := n.apply(ctx, a)
		if failure == nil {
			failure = n.note(a.name, applied{a.stamp, workloads})
		}
		if failure != nil {
			err = errors.Join(err, addOnFails.Errorf("%s: %w", a.name, failure))
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.failure, n.retryAt = err, 0; err != nil {
		n.retryAt = n.Clock.Uptime() + addOnPause
		n.Clock.Go(func() { n.Clock.Wait(context.WithoutCancel(ctx), addOnPause, nil); n.Changes.Notify() })
	}
	return err
}

// Hurry ends the pause after add-ons have failed.
func (n *Node) Hurry() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.retryAt = 0
}

func (n *Node) note(name string, now applied) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	noted := n.applied()
	noted[name] = now
	return save(n.FS, addOnsFile, noted)
}

func (n *Node) apply(ctx context.Context, a addOn) (workloads []actions.Ref, err error) {
	for i, source := range a.sources {
		m, err := n.manifest(ctx, a, source)
		if err != nil {
			return nil, err
		}
		for _, w := range m.Workloads() {
			workloads = append(workloads, actions.Ref{Kind: w.ObjectKind(), Namespace: cmp.Or(w.Namespace, "default"), Name: w.Name})
		}
		if a.known && i == 0 {
			if ahead, err := n.compare(ctx, a, m); ahead || err != nil {
				return workloads, err
			}
		} else if a.known {
			if there, err := kube.Exists(ctx, n.Kubernetes, m[0].Ref); there || err != nil {
				return workloads, err
			}
		}
		if err := m.Apply(ctx, n.Host); err != nil {
			return nil, err
		}
	}
	return workloads, nil
}

// compare reports whether the cluster has a later release of an add-on, which then stays. It
// fails if the wanted one skips a minor version, which all but Multus forbid.
func (n *Node) compare(ctx context.Context, a addOn, m kube.Manifest) (ahead bool, err error) {
	for _, w := range m.Workloads() {
		live, err := kube.Get[kube.Workload](ctx, n.Kubernetes, w.Ref(w.ObjectKind()))
		if kube.IgnoreNotFound(err) != nil {
			return false, err
		}
		var major, minor int
		if _, unknown := fmt.Sscanf(live.Version(), "v%d.%d", &major, &minor); unknown != nil || w.Version() != a.stamp {
			continue
		}
		if next := fmt.Sprintf("v%d.%d", major, minor+1); a.name != "multus" && semver.Compare(semver.MajorMinor(a.stamp), next) > 0 {
			return false, fmt.Errorf("the cluster has %s, so ask for a release of %s before %s", live.Version(), next, a.stamp)
		}
		ahead = ahead || semver.Compare(live.Version(), a.stamp) > 0
	}
	return ahead, nil
}

func (n *Node) manifest(ctx context.Context, a addOn, source actions.ManifestSource) (kube.Manifest, error) {
	if source.Path != "" {
		return kube.Read(n.FS, source.Path)
	}
	var m kube.Manifest
	_, err := n.Source.Fetcher.Read(ctx, source.URL, kube.ManifestLimit, func(content []byte) (err error) {
		if sum := fmt.Sprintf("%x", sha256.Sum256(content)); !a.known && !strings.EqualFold(sum, source.SHA256) {
			return fetch.WrongChecksum.Errorf("its SHA-256 checksum is %s, not %s", sum, source.SHA256)
		}
		if a.name == "multus" {
			content, err = fitMultus(content, a.stamp)
		}
		if err == nil {
			m, err = kube.Parse(content)
		}
		return err
	})
	return m, err
}

// fitMultus points it at k3s's CNI directories, and at its own release: the manifest of each names a moving tag.
func fitMultus(content []byte, version string) ([]byte, error) {
	const configs, auto = k3s.DataDir + "/agent/etc/cni/net.d", `"--multus-conf-file=auto"`
	at := bytes.LastIndex(content, []byte(auto)) // a comment quotes it earlier
	if at < 0 || !bytes.Contains(content, []byte("path: /etc/cni/net.d")) {
		return nil, errors.New("it is not laid out as the releases of Multus that this runner knows")
	}
	added := string(content[bytes.LastIndexByte(content[:at], '\n'):at]) + `"--multus-kubeconfig-file-host=` + configs + `/multus.d/multus.kubeconfig"`
	at += len(auto)
	return []byte(strings.NewReplacer(
		"path: /etc/cni/net.d", "path: "+configs, "path: /opt/cni/bin", "path: "+k3s.DataDir+"/data/cni",
		"multus-cni:snapshot", "multus-cni:"+version, "multus-cni:stable", "multus-cni:"+version,
	).Replace(string(content[:at]) + added + string(content[at:]))), nil
}

// WatchNode implements [actions.Monitor]. A node is ready only with its known add-ons at work,
// and an add-on that has lost a workload is due again.
func (n *Node) WatchNode(ctx context.Context) error {
	return n.WatchNodeWith(ctx, func(ctx context.Context) (faults []actions.Fault) {
		all, _ := n.addOns() // status tells of a missing file
		for _, a := range all {
			if err := n.inspect(ctx, a); err != nil {
				faults = append(faults, actions.RemedyOf(err).Faultf("The node is without %s: %v", a.name, err))
			}
		}
		return faults
	})
}

func (n *Node) inspect(ctx context.Context, a addOn) error {
	noted := n.applied()[a.name]
	n.mu.Lock()
	failure := n.failure
	n.mu.Unlock()
	if noted.Stamp != a.stamp && (noted.Stamp == "" || failure != nil) {
		return cmp.Or(failure, errors.New("it has yet to be applied"))
	}
	for _, ref := range noted.Workloads {
		switch w, err := kube.Get[kube.Workload](ctx, n.Watched, ref); {
		case errors.Is(err, actions.ErrNotFound):
			defer n.Changes.Notify()
			return cmp.Or(n.note(a.name, applied{}), fmt.Errorf("%v is gone", ref))
		case a.known && !w.Up():
			return errors.New(kube.Explain(ref.String()+" does not work", err))
		}
	}
	return nil
}
