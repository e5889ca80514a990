// Package gce models what surrounds the runner of a cloud node: the metadata
// server and the mirrors, disks, iptables, containerd, the kubelet, and a
// control plane that works while its static pods do.
package gce

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

const (
	// MetadataHost is the only name under which the model's metadata server answers.
	MetadataHost = "metadata.sim.test"
	// BrokenFlag keeps a component from starting.
	BrokenFlag = "--no-such-flag"
	// IdleFlag makes a kubelet healthy and useless.
	IdleFlag = "--idle"

	tampered = "tampered"
)

// Settings are the keys and values of a kube-env.
type Settings = metadata.Settings

// Project is a server, which is its first instance, and any workers.
type Project struct {
	Instances []*Instance
	// Violate hears of a broken invariant.
	Violate func(m *machine.Machine, invariant, message string)
	// Store is what the control plane serves.
	Store *kube.Store
	// Restores counts the times that etcd has gone back to a backup.
	Restores int
	// Full makes etcd take no write, as when it has reached its quota.
	Full bool
	// Down keeps the API server from serving.
	Down bool

	server, worker Settings
	// durable holds what the server must never lose, once it has used it.
	durable map[string]string
	data    datastore
}

// NewProject installs the model's programs in a site.
func NewProject(site *machine.Site) *Project {
	p := &Project{Store: kube.Open(nil), durable: map[string]string{}}
	for _, namespace := range []string{"default", "kube-system", "kube-node-lease"} {
		p.Store.Create(kube.Ref(kube.Namespace, namespace), actions.Ref{}, nil)
	}
	p.Store.Create(kube.Ref("v1/Service", "default/kubernetes"), actions.Ref{}, nil)
	for name, run := range tools() {
		site.Programs["gce-"+name] = func(process *machine.Process) { run(p.instance(process.Machine), process) }
	}
	site.Programs["kubelet"] = func(process *machine.Process) { p.instance(process.Machine).kubelet(process) }
	site.Programs["containerd"] = func(process *machine.Process) {
		process.After(time.Second, func() { _ = process.Listen(":containerd") }) // a second one just idles
	}
	return p
}

func (p *Project) instance(m *machine.Machine) *Instance {
	for _, i := range p.Instances {
		if i.Machine == m {
			return i
		}
	}
	panic("a machine that is no instance")
}

// Add makes a machine an instance with blank disks, and publishes its kube-env.
func (p *Project) Add(m *machine.Machine) *Instance {
	i := &Instance{Machine: m, project: p, Attributes: map[string]string{"k8s-user-startup-script": "#!/bin/sh\n"}}
	settings := p.worker
	if len(p.Instances) == 0 {
		var err error
		p.server, p.worker, err = metadata.NewCluster(m.Address, Release("v1"))
		machine.Must(err)
		maps.Copy(p.server, Settings{
			"ENABLE_CLUSTER_DNS": "true", "KUBE_MANIFESTS_TAR_URL": "https://mirror.sim.test/v1/manifests.tar.gz", "NUM_NODES": "60",
		})
		settings = p.server
	}
	p.Instances = append(p.Instances, i)
	i.Wanted = Settings{}
	i.Push(settings)
	return i
}

// Secrets lists what must appear in no log or status.
func (p *Project) Secrets() []string {
	return []string{p.server["KUBE_BEARER_TOKEN"], p.server["KUBE_PROXY_TOKEN"], p.server["CA_KEY"], p.worker["KUBELET_KEY"]}
}

// Release returns the settings that ask for a version. The first mirror serves
// another file under its name.
func Release(version string) Settings {
	return Settings{
		"SERVER_BINARY_TAR_URL":  fmt.Sprintf("https://%s.sim.test/%s/server.tar.gz,https://mirror.sim.test/%[2]s/server.tar.gz", tampered, version),
		"SERVER_BINARY_TAR_HASH": fmt.Sprintf("%x", sha512.Sum512([]byte(serverArchive(version)))),
	}
}

func versionOf(s Settings) string { return strings.Split(s["SERVER_BINARY_TAR_URL"], "/")[3] }

func components() []string {
	return []string{"kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"}
}

func serverArchive(version string) string {
	const bin = "kubernetes/server/bin/"
	files := []string{bin + "kubelet", machine.Executable("kubelet", version)}
	for _, name := range components() {
		manifest := fmt.Sprintf(`[{"Config": "%s-%s.json", "RepoTags": ["%[1]s:%[2]s"]}]`, name, version)
		files = append(files, bin+name+".tar", pack("manifest.json", manifest))
	}
	return compress(pack(files...))
}

func manifestsArchive() string { return compress(pack(metadata.Templates()...)) }

// pack makes a tar archive of names, each followed by its content.
func pack(files ...string) string {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i := 0; i < len(files); i += 2 {
		machine.Must(w.WriteHeader(&tar.Header{Name: files[i], Mode: 0o755, Size: int64(len(files[i+1]))}))
		_, err := w.Write([]byte(files[i+1]))
		machine.Must(err)
	}
	machine.Must(w.Close())
	return archive.String()
}

func compress(content string) string {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.HuffmanOnly) // the level is valid
	_, err := w.Write([]byte(content))
	machine.Must(errors.Join(err, w.Close()))
	return packed.String()
}

// Get answers an instance's request, unless it is for a mirror and those are down.
func (i *Instance) Get(r actions.Request, mirrorsDown bool) (string, error) {
	u, err := url.Parse(r.URL)
	if err != nil {
		return "", err
	}
	if r.Socket != "" || u.Hostname() == "127.0.0.1" {
		return i.answer(u, r.Body)
	}
	version, file, _ := strings.Cut(u.Path[1:], "/")
	attribute, defined := i.Attributes[strings.TrimPrefix(strings.TrimPrefix(u.Path, "/computeMetadata/v1/instance/"), "attributes/")]
	switch {
	case i.Unplugged:
		return "", errRefused
	case u.Host == MetadataHost && r.Header["Metadata-Flavor"] != "Google":
		return "", errors.New("403 Forbidden")
	case u.Host == MetadataHost && defined:
		return attribute, nil
	case u.Host == MetadataHost:
	case mirrorsDown:
		return "", errRefused
	case u.Host == tampered+".sim.test":
		return serverArchive(tampered), nil
	case file == "server.tar.gz":
		return serverArchive(version), nil
	case file == "manifests.tar.gz":
		return manifestsArchive(), nil
	case file == "manifests.tar.gz.sha512":
		return fmt.Sprintf("%x  manifests.tar.gz\n", sha512.Sum512([]byte(manifestsArchive()))), nil
	}
	return "", actions.ErrNotFound
}

// answer is that of a daemon on the instance.
func (i *Instance) answer(u *url.URL, body []byte) (string, error) {
	name := map[string]string{
		"2379": "etcd", "2382": "etcd", "2383": "etcd-events", "2384": "etcd-check",
		"10256": "kube-proxy", "10257": "kube-controller-manager", "10259": "kube-scheduler",
	}[u.Port()]
	switch {
	case u.Host == "containerd" && i.Listener(":containerd") != nil && i.Hung != "containerd":
		return "a gRPC message", nil
	case u.Port() == "10248" && i.Listener(":10248") != nil:
		return "ok", nil
	case name == "kube-proxy" && i.project.Store.Find(kube.DaemonSet, "kube-system/kube-proxy") != nil:
		return "ok", nil
	case i.pods[name] == "" || i.Hung == name:
		return "", errRefused
	case strings.HasPrefix(u.Path, "/v3/"):
		return i.askEtcd(name, u.Path, body)
	case name == "etcd" && i.project.Full:
		return "", errors.New("503 Service Unavailable")
	}
	return "ok", nil
}

var errRefused = errors.New("connect: connection refused")
