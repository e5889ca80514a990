package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

type healthy struct{}

func (healthy) Pulls(*kube.Object) bool { return true }

func (healthy) Runs(string, *kube.Object) bool { return true }

func settle(s *kube.Store) {
	for range 20 {
		s.Reconcile(healthy{})
	}
}

func apply(t *testing.T, s *kube.Store, manifest string) error {
	t.Helper()
	objects, err := kube.Parse(manifest)
	require.NoError(t, err)
	for _, o := range objects {
		if err := s.Apply(o.Ref, o.Doc); err != nil {
			return err
		}
	}
	return nil
}

const (
	operator = `
{apiVersion: v1, kind: Node, metadata: {name: node}, status: {conditions: [{type: Ready, status: "True"}]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: kubevirt}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: virt-operator, namespace: kubevirt}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kubevirts.kubevirt.io}
spec: {group: kubevirt.io, scope: Namespaced, names: {kind: KubeVirt}}
`
	instance = "{apiVersion: kubevirt.io/v1, kind: KubeVirt, metadata: {name: kubevirt, namespace: kubevirt}}"
)

func withKubeVirt(t *testing.T) *kube.Store {
	t.Helper()
	s := kube.Open(nil)
	require.NoError(t, apply(t, s, operator))
	require.ErrorIs(t, apply(t, s, instance), actions.ErrNotFound, "its kind is not served yet")
	settle(s)
	require.NoError(t, apply(t, s, instance))
	settle(s)
	require.True(t, s.Rolled("kubevirt/virt-handler"))
	return s
}

func TestKubeVirt_OperatorRemovedFirstLeavesTheNamespaceTerminating(t *testing.T) {
	s := withKubeVirt(t)
	require.NoError(t, s.Delete(kube.Ref(kube.Namespace, "kubevirt")))
	settle(s)
	assert.True(t, s.Find(kube.KubeVirt, "kubevirt/kubevirt").Deleting())
	assert.True(t, s.Find(kube.Namespace, "kubevirt").Deleting())
	assert.ErrorContains(t, apply(t, s, operator), "being terminated")
}

func TestKubeVirt_NamespaceGoesOnlyWithTheAPIService(t *testing.T) {
	s := withKubeVirt(t)
	require.NoError(t, s.Delete(kube.Ref(kube.KubeVirt, "kubevirt/kubevirt")))
	settle(s)
	require.NoError(t, s.Delete(kube.Ref(kube.Namespace, "kubevirt")))
	settle(s)
	require.NotNil(t, s.Find(kube.Namespace, "kubevirt"))
	require.NoError(t, s.Delete(kube.Ref(kube.APIService, "v1.subresources.kubevirt.io")))
	settle(s)
	assert.Nil(t, s.Find(kube.Namespace, "kubevirt"))
}

func TestApply_DropsItsOwnFieldsAndKeepsOthers(t *testing.T) {
	s, ref := kube.Open(nil), kube.Ref(kube.Node, "node")
	require.NoError(t, s.Apply(ref, kube.At("1", "metadata", "labels", "applied")))
	require.NoError(t, s.Patch(ref, kube.At("1", "metadata", "labels", "patched")))
	before := s.Head
	require.NoError(t, s.Apply(ref, kube.At("1", "metadata", "labels", "applied")))
	assert.Same(t, before, s.Head, "a request that changes nothing writes nothing")

	require.NoError(t, s.Apply(ref, kube.Doc{}))
	assert.True(t, s.Get(ref).Matches(actions.Query{Kind: kube.Node, Labels: "patched=1,applied!=1", Fields: "metadata.name=node"}))
	assert.Equal(t, "1", kube.Open(before).Get(ref).Label("applied"), "an earlier revision does not change")
}

func (healthy) Abandoned(string) bool { return false }

func (healthy) Boot(string) string { return "boot" }
