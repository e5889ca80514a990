package lab

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/gce"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

func (l Lab) attributes(n node) string { return l.state(n.Name, "attributes") }

// kubeletConfig suits a node that shares the host's swap and disk.
const kubeletConfig = "failSwapOn: false\nimageGCHighThresholdPercent: 100\nevictionHard: {memory.available: 50Mi}\n"

// stageCloud is [kind.stage] for the cloud profile. It also writes each node's kube-env.
func (l Lab) stageCloud(ctx context.Context, r *record, staged, _ string) error {
	hash, err := gce.WriteRelease(ctx, staged, gce.FirstRelease, r.Tools)
	if err == nil {
		_, err = gce.WriteRelease(ctx, staged, gce.NextRelease, r.Tools)
	}
	manifestsHash, manifestsErr := gce.WriteManifests(staged)
	if err := errors.Join(err, manifestsErr); err != nil {
		return err
	}
	server, worker, err := metadata.NewCluster(r.Nodes[0].address(), metadata.Settings{
		"SERVER_BINARY_TAR_URL": gce.ReleaseURL(gce.FirstRelease), "SERVER_BINARY_TAR_HASH": hash,
		"KUBE_MANIFESTS_TAR_URL": gce.ManifestsURL, "KUBE_MANIFESTS_TAR_HASH": manifestsHash,
	})
	if err != nil {
		return err
	}
	for i, n := range r.Nodes {
		settings := worker
		if i == 0 {
			settings = server
		}
		if err := writeText(filepath.Join(l.attributes(n), "kube-env"), settings.YAML()); err != nil {
			return err
		}
		if err := writeText(filepath.Join(l.attributes(n), "kubelet-config"), kubeletConfig); err != nil {
			return err
		}
	}
	r.Releases, err = release.Plan(staged, l.releases())
	return err
}

func (s *supervisor) serveMetadata() error {
	instances := metadata.Metadata{}
	for _, n := range s.record.Nodes {
		instances[n.address()] = s.lab.attributes(n)
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(gateway().Addr(), 80).String())
	if err != nil {
		return fmt.Errorf("metadata server: %w", err)
	}
	go func() { log.Print((&http.Server{Handler: instances, ReadHeaderTimeout: time.Minute}).Serve(listener)) }()
	return nil
}

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + gce.PauseImage + `"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "` + standin.ToolsDir + `/cni"
`

// furnishCloud turns the node's root into an image with containerd, whose boot
// disk keeps the directories that the profile writes to.
func furnishCloud(config nodeConfig) error {
	errs := []error{
		unix.Sethostname([]byte(config.Node.Name + ".c.lab.internal")),
		writeText("/etc/containerd/config.toml", containerdConfig),
		// For an API server that is not root. The official image gives its program a capability for that.
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("443"), 0o644),
	}
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr", "runc"} {
		errs = append(errs, link(standin.ToolsDir+"/"+name, "/usr/bin/"+name))
	}
	// A node has no block device, so the image mounts what stands for a server's state disk.
	for _, dir := range []string{"/etc/cni", "/etc/kubernetes", "/etc/srv", "/home/kubernetes", "/mnt/disks/master-pd", "/var/lib", "/var/log"} {
		errs = append(errs, os.MkdirAll(dir, 0o755), os.MkdirAll("/persist"+dir, 0o755), unix.Mount("/persist"+dir, dir, "", unix.MS_BIND, ""))
	}
	return errors.Join(errs...)
}
