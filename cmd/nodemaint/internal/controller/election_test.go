package controller

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/nodefsm/nodefsm/states/maintenance"
)

func TestLease_IsReleasedOnlyAfterTheLastPass(t *testing.T) {
	lock := &timedLock{Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: "ns", Name: leaderLease},
		Client:     fake.NewSimpleClientset().CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: "first"},
	}}
	holder := func() string {
		record, _, err := lock.Get(t.Context())
		require.NoError(t, err)
		return record.HolderIdentity
	}
	require.NoError(t, lock.Create(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "first"}))
	require.True(t, lock.renewedWithin(time.Hour))

	require.ErrorIs(t, lock.Update(t.Context(), resourcelock.LeaderElectionRecord{}), errLeaseLapsed)
	assert.Equal(t, "first", holder())
	assert.False(t, lock.renewedWithin(time.Hour), "passes may still write")

	lock.resigning.Store(true)
	require.NoError(t, lock.Update(t.Context(), resourcelock.LeaderElectionRecord{}))
	assert.Empty(t, holder())
}

// patchSpy shows the context of each patch of a node, which the fake client drops.
type patchSpy struct {
	kubernetes.Interface
	see func(context.Context)
}

func (s patchSpy) CoreV1() typedcorev1.CoreV1Interface { return spiedCore{s.Interface.CoreV1(), s.see} }

type spiedCore struct {
	typedcorev1.CoreV1Interface
	see func(context.Context)
}

func (s spiedCore) Nodes() typedcorev1.NodeInterface {
	return spiedNodes{s.CoreV1Interface.Nodes(), s.see}
}

type spiedNodes struct {
	typedcorev1.NodeInterface
	see func(context.Context)
}

func (s spiedNodes) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, _ ...string) (*corev1.Node, error) {
	s.see(ctx)
	return s.NodeInterface.Patch(ctx, name, kind, patch, options)
}

func TestLease_OutlastsEveryPatch(t *testing.T) {
	b := newBench(t, round, noHook)
	b.LeaseDuration = 15 * time.Second
	var allowed []time.Duration
	b.Client = patchSpy{b.api, func(ctx context.Context) {
		deadline, ok := ctx.Deadline()
		require.True(t, ok)
		allowed = append(allowed, time.Until(deadline))
	}}
	b.add("n1", "os", labels{"due": ""})
	b.settle("n1")
	require.NotEmpty(t, allowed)
	// A pass may begin when two thirds of the lease have gone.
	assert.LessOrEqual(t, slices.Max(allowed), b.LeaseDuration/3)
}

func TestLease_LatePatchOfTheLastLeaderPutsNoSecondNodeInMaintenance(t *testing.T) {
	for patchesBefore := range 2 {
		b := newBench(t, round, noHook)
		for _, name := range []string{"n1", "n2"} {
			b.add(name, "os", labels{"due": ""})
			b.pass(name)
			require.Equal(t, maintenance.Required, b.state(name))
		}
		sent, leads := 0, true
		b.leading = func() bool { return leads }
		b.Client = patchSpy{b.api, func(ctx context.Context) {
			if sent++; sent != patchesBefore+1 {
				return
			}
			leads = false
			next, end := b.newTerm(t.Context(), func() bool { return true })
			defer end()
			for _, node := range b.nodes {
				next.view.Put(node)
			}
			require.NoError(t, next.fence(ctx))
			next.handle(ctx, "n2", b.config)
		}}
		b.pass("n1")
		assert.Equal(t, maintenance.InMaintenance, b.state("n2"))
		assert.Equal(t, maintenance.Required, b.state("n1"))
		assert.NotContains(t, b.nodes["n2"].Annotations, enteringAnnotation)
	}
}
