package k3sflow

import (
	"cmp"
	"path"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The cures for what containerd and the kubelet store.
const (
	ResetKubelet fsm.State = "reset-kubelet"
	MendImages   fsm.State = "mend-images"
	ResetRuntime fsm.State = "reset-runtime"
)

func (f Flows[E]) runtimeCures(b *fsm.Builder[E]) {
	b.State(ResetKubelet).In(Recovery).Stops(K3s).Do(E.ResetKubelet).
		Doc("Set aside the kubelet's damaged checkpoints and certificates, which it makes again.").
		On(fsm.Done).To(EndCure)

	b.State(MendImages).In(Recovery).Wants(f.all()...).Deadline(5 * time.Minute).Do(E.MendImages).
		Doc("Unpack each damaged file of a layer again, and remove the images whose blobs are damaged, to be fetched again.").
		On(fsm.Done).To(EndCure).
		On(fsm.Timeout).To(EndCure)

	// A k3s that does not own containerd runs on, so that a member keeps its vote.
	owners := f.Runtime
	if len(owners) == 0 {
		owners = []fsm.Service{K3s}
	}
	b.State(ResetRuntime).In(Recovery).Stops(owners...).Do(E.ResetRuntime).
		Doc("End every container, and set containerd's store aside. Images come back from archives and registries.").
		On(fsm.Done).To(EndCure)

	b.Chore("layers", E.TendImages).If(fsm.Not(PhaseStarting, PhaseLeaving, PhaseRecovering), fsm.Is(K3sHealthy)).
		Files(path.Join(cmp.Or(f.RuntimeRoot, actions.K3sRuntimeRoot), actions.SnapshotsDir)).
		With(NeedsNoSettings{}).Doc("Make new image layers durable, and look for damage in those of containers that fail.")
}
