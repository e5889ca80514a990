package actions

import "context"

// RuntimeHealer looks after what containerd and the kubelet store. They can make or fetch all of it again.
type RuntimeHealer interface {
	// TendImages is a chore that runs when containers or layers have come or gone. It makes new
	// layers durable, and looks for damage in the images of containers that fail.
	TendImages(context.Context) error
	// MendImages cures [PartImages] while pods run. It unpacks each damaged file of a layer
	// again, and removes each damaged blob with the images that need it.
	MendImages(context.Context) error
	// ResetRuntime cures [PartRuntime], with containerd stopped. It ends every container,
	// and sets the whole store aside.
	ResetRuntime(context.Context) error
	// ResetKubelet cures [PartKubelet], with k3s stopped. It sets the damaged files aside.
	ResetKubelet(context.Context) error
}

// The parts that a [RuntimeHealer] cures.
const (
	// PartRuntime is containerd's databases, and PartImages its blobs and unpacked layers.
	PartRuntime Part = "runtime"
	PartImages  Part = "images"
	// PartKubelet is the kubelet's checkpoints and its own certificates.
	PartKubelet Part = "kubelet"
)

const (
	// K3sRuntimeRoot holds the store of the containerd that k3s starts.
	K3sRuntimeRoot = "/var/lib/rancher/k3s/agent/containerd"
	// EVERuntimeRoot holds that of EVE's.
	EVERuntimeRoot = "/persist/vault/containerd"
	// SnapshotsDir lies below either, and has a directory for each layer and each container.
	SnapshotsDir = "io.containerd.snapshotter.v1.overlayfs/snapshots"
)
