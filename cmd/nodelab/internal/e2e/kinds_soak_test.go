//go:build lab && soak

package e2e

import (
	"regexp"
	"slices"
	"strings"
)

// round says which kinds are damaged in the same boot. Kinds are in different
// rounds if one is the other's copy, or if one's cure would also replace the other.
type round int

const (
	// spared kinds are not the runner's to keep.
	spared round = iota
	derived
	secrets
	stores
	journals
	rounds
)

// kind is a set of files under /persist that the same program uses in the same way.
type kind struct {
	name    string
	round   round
	pattern *regexp.Regexp
}

const userVolume = "/persist/vault/volumes/user"

// kinds lists them all. A file is of the first that matches its whole path.
func kinds() []kind {
	places := strings.NewReplacer(
		"{lib}", "vault/kube", "{k3s}", "vault/kube/rancher/k3s", "{server}", "vault/kube/rancher/k3s/server",
		"{ctd}", `vault/containerd/io\.containerd`, "{ours}", "vault/nodefsm")
	is := func(name string, r round, pattern string) kind {
		return kind{name, r, regexp.MustCompile("^/persist/(" + places.Replace(pattern) + ")$")}
	}
	return []kind{
		is("the user's volume", spared, `vault/volumes/.*`),
		is("pillar's topics", spared, `status/.*`),

		is("logs", derived, `kubelog/.*`),
		is("the runner's history", derived, `nodefsm/journal\.jsonl.*`),
		is("the runner's state", secrets, `nodefsm/state\.json`),
		is("the runner's notes", journals, `{lib}/nodefsm/.*`),
		is("backups", derived, `{ours}/aside/.*`),
		is("downloaded manifests", derived, `{ours}/manifests/.*`),
		is("the runner's settings and secrets", stores, `{ours}/[^/]*`),
		is("the first boot's snapshot", derived, `vault/kube-save-var-lib.*`),
		is("the node's password", stores, `{lib}/k3s-node-password`),
		is("EVE's markers", journals, `{lib}/[^/]*`),

		is("the k3s binary", secrets, `{lib}/k3s/bin/.*`),
		is("k3s's bundle", journals, `{k3s}/data/.*`),
		is("the datastore", stores, `{server}/db/state\.db`),
		is("the datastore's log", journals, `{server}/db/state\.db-wal`),
		is("the datastore's index", derived, `{server}/db/state\.db-shm`),
		is("the token", journals, `{server}/(node-|agent-)?token`),
		is("authorities and shared keys", secrets, `{server}/(tls/.*-ca\.(crt|key)|tls/service\.key|cred/(passwd|ipsec\.psk))`),
		is("leaf certificates", derived, `{server}/tls/.*\.crt`),
		is("leaf keys", journals, `{server}/tls/.*\.key`),
		is("port 6443's certificate", derived, `{server}/tls/dynamic-cert\.json`),
		is("components' kubeconfigs", stores, `{server}/cred/.*\.kubeconfig`),
		is("deployed manifests", derived, `{server}/manifests/.*`),
		is("the agent's files", derived, `{k3s}/agent/.*`),
		is("the debug user's kubeconfig", derived, `{k3s}/user\.yaml`),

		is("the kubelet's checkpoints", derived, `{lib}/kubelet/([^/]*|device-plugins/.*)`),
		is("the kubelet's files of pods", derived, `{lib}/kubelet/pods/.*`),
		is("CNI plugins", derived, `{lib}/cni/bin/.*`),
		is("CNI leases and records", derived, `{lib}/cni/(networks|flannel|results|multus)/.*`),

		is("containerd's records", stores, `{ctd}\.metadata\.v1\.bolt/meta\.db`),
		is("the snapshotter's records", journals, `{ctd}\.snapshotter\.v1\.overlayfs/metadata\.db`),
		is("unpacked layers", secrets, `{ctd}\.snapshotter\.v1\.overlayfs/snapshots/\d+/fs/(bin/.*|entrypoint\.sh|kernel)`),
		is("containers' own layers", derived, `{ctd}\.snapshotter\.v1\.overlayfs/snapshots/.*`),
		is("containers' status", derived, `{ctd}\.grpc\.v1\.cri/.*`),
		is("the list of synced layers", journals, `vault/containerd/nodefsm-synced-layers`),
		is("pulled content", derived, `{ctd}\.content\.v1\.content/.*`),
	}
}

// stored is a regular file or a link.
type stored struct {
	path string
	link bool
}

// sample is a kind with a node's files of it.
type sample struct {
	kind
	files []stored
}

// classify sorts lines of a type and a path, as find prints them.
func classify(listing string) (samples []sample, unknown []string) {
	for _, k := range kinds() {
		samples = append(samples, sample{kind: k})
	}
	for line := range strings.SplitSeq(listing, "\n") {
		typ, path, _ := strings.Cut(line, " ")
		if i := slices.IndexFunc(samples, func(s sample) bool { return s.pattern.MatchString(path) }); i < 0 {
			unknown = append(unknown, path)
		} else {
			samples[i].files = append(samples[i].files, stored{path, typ == "l"})
		}
	}
	return samples, unknown
}

// victims returns the files that a harm can be done to. A link has no content.
func (s sample) victims(h harm) (paths []string) {
	for _, f := range s.files {
		if !f.link || h == deleted || h == unreadable {
			paths = append(paths, f.path)
		}
	}
	return paths
}
