package controller

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/fsm"
)

// instances is the part of the config that the tests share.
const instances = `
intervals: {requeue: 1h}
dashboard: {labelFilter: [zone, absent]}
instances:
  check:
  - {type: hasLabel, name: due, config: {key: due}}
  - {type: hasLabel, name: urgent, config: {key: urgent}}
  - {type: maxMaintenance, name: turn, config: {max: 1}}
  - {type: clusterSemver, name: broken, config: {key: absent}}
  - {type: stagger, name: spaced, config: {duration: 1h, leaseName: s, leaseNamespace: ns}}
  trigger:
  - {type: eviction, name: cordon, config: {action: cordon}}
  - {type: eviction, name: uncordon, config: {action: uncordon}}
  - {type: eviction, name: drain, config: {action: drain}}
  - {type: alterLabel, name: mark, config: {key: mark, value: set}}
  - {type: alterLabel, name: clear-due, config: {key: due, remove: true}}
  - {type: alterAnnotation, name: approve, config: {key: approved, value: "true"}}
  - {type: alterFinalizer, name: keep, config: {key: example.com/keep}}
  - {type: alterFinalizer, name: release, config: {key: example.com/keep, remove: true}}
  notify:
  - type: slack
    name: chat
    config: {hook: "${HOOK}", channel: c, message: "{{.Node.Name}} {{.State}} {{.Profile}} {{.InMaintenance}} {{.LastTransition.IsZero}}"}
    schedule: {type: periodic}
  - {type: slack, name: garbled, config: {hook: "${HOOK}", channel: c, message: "{{index .Node.Spec.Taints 0}}"}, schedule: {type: periodic}}
  - {type: slack, name: once, config: {hook: "${HOOK}", channel: c, message: m}, schedule: {type: oneshot, config: {delay: 0s}}}
profiles:
`

// round is a profile of the usual shape.
const round = `
- &round
  name: os
  operational: {transitions: [{check: due, next: maintenance-required}]}
  maintenance-required:
    transitions:
    - {check: "!due", trigger: uncordon, next: operational}
    - {check: turn, trigger: cordon, next: in-maintenance}
  in-maintenance:
    enter: drain && approve
    transitions: [{check: "!due", trigger: uncordon, next: operational}]
`

type labels = map[string]string

// bench runs passes by hand, over a fake API server that honours a patch's
// resourceVersion. There is no watch: the view lags until a test says otherwise.
type bench struct {
	*term
	t        testing.TB
	api      *fake.Clientset
	config   *maintconfig.Config
	nodes    map[string]*corev1.Node
	revision int
	events   chan string
	logs     *observer.ObservedLogs
	// loseAnswer makes the next patch but for a mark succeed, and seem to fail.
	loseAnswer bool
}

func newBench(t testing.TB, profiles, hook string) *bench {
	b := &bench{t: t, api: fake.NewSimpleClientset(), nodes: map[string]*corev1.Node{}, events: make(chan string, 100)}
	b.api.PrependReactor("patch", "nodes", b.patch)
	b.api.PrependReactor("list", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		list := &corev1.NodeList{}
		for _, node := range b.nodes {
			list.Items = append(list.Items, *node)
		}
		return true, list, nil
	})
	core, logs := observer.New(zap.InfoLevel)
	c := &Controller{Client: b.api, Log: zap.New(core)}
	c.metrics = newMetrics(c)
	term, end := c.newTerm(t.Context(), func() bool { return true })
	t.Cleanup(end)
	term.events = &events.FakeRecorder{Events: b.events}
	b.term, b.logs = term, logs
	b.configure(strings.ReplaceAll(instances, "${HOOK}", hook) + profiles)
	b.current.Store(term)
	return b
}

// configure replaces the config file, and has the controller read it.
func (b *bench) configure(text string) {
	b.ConfigFile = filepath.Join(b.t.TempDir(), "test.yaml")
	require.NoError(b.t, os.WriteFile(b.ConfigFile, []byte(text), 0o600))
	b.config = b.Controller.config()
	require.NoError(b.t, b.invalid)
}

func (b *bench) get(path string) string {
	response := httptest.NewRecorder()
	b.handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	require.Equal(b.t, http.StatusOK, response.Code)
	return response.Body.String()
}

const noHook = "http://127.0.0.1:1"

func (b *bench) patch(action clienttesting.Action) (bool, runtime.Object, error) {
	request := action.(clienttesting.PatchAction)
	old, patched := b.nodes[request.GetName()], &corev1.Node{}
	text, err := json.Marshal(old)
	require.NoError(b.t, err)
	text, err = jsonpatch.MergePatch(text, request.GetPatch())
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(text, patched))
	if patched.ResourceVersion != old.ResourceVersion {
		return true, nil, apierrors.NewConflict(corev1.Resource("nodes"), old.Name, nil)
	}
	b.store(patched)
	if b.loseAnswer && patched.Annotations[enteringAnnotation] == "" {
		b.loseAnswer = false
		return true, nil, apierrors.NewTimeoutError("lost", 0)
	}
	return true, patched.DeepCopy(), nil
}

func (b *bench) store(node *corev1.Node) {
	b.revision++
	node.ResourceVersion = strconv.Itoa(b.revision)
	b.nodes[node.Name] = node
}

func (b *bench) add(name, profiles string, own labels) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels{cluster.ProfileLabel: profiles}, Annotations: labels{}}}
	for key, value := range own {
		node.Labels[key] = value
	}
	b.store(node)
	b.view.Put(node)
}

// editUnseen changes a node behind the controller's back.
func (b *bench) editUnseen(name string, change func(*corev1.Node)) {
	node := b.nodes[name].DeepCopy()
	change(node)
	b.store(node)
}

func (b *bench) edit(name string, change func(*corev1.Node)) {
	b.editUnseen(name, change)
	b.view.Put(b.nodes[name])
}

func notDue(node *corev1.Node) { delete(node.Labels, "due") }

// inherit gives the node the record that the other controller would have left.
func (b *bench) inherit(name string, current, previous fsm.State) {
	b.edit(name, func(node *corev1.Node) {
		node.Labels[cluster.StateLabel] = string(current)
		node.Annotations[cluster.RecordAnnotation] = fmt.Sprintf(
			`{"Profiles":{"os":{"Transition":"2020-03-02T10:15:00.5+01:00","Current":%q,"Previous":%q}},"Notifications":{"chat":%q}}`,
			current, previous, time.Now().Format(time.RFC3339))
	})
}

func (b *bench) pass(names ...string) {
	for _, name := range names {
		b.handle(b.t.Context(), name, b.config)
	}
}

// settle passes over a node until that changes nothing.
func (b *bench) settle(name string) {
	for range 10 {
		before := b.revision
		if b.pass(name); b.revision == before {
			return
		}
	}
	b.t.Fatalf("%s does not come to rest", name)
}

func (b *bench) state(name string) fsm.State { return cluster.NewNode(b.nodes[name]).State() }

func (b *bench) stay(name, profile string) cluster.Stay {
	return cluster.NewNode(b.nodes[name]).Record.Profiles[profile]
}

// takeEvents returns the events since the last call, one to a line.
func (b *bench) takeEvents() string {
	var lines []string
	for len(b.events) > 0 {
		lines = append(lines, <-b.events)
	}
	return strings.Join(lines, "\n")
}

// addPod adds a pod whose eviction a budget refuses.
func (b *bench) addPod(name string, owners ...metav1.OwnerReference) {
	require.NoError(b.t, b.api.Tracker().Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, OwnerReferences: owners}}))
	b.api.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		for _, node := range b.nodes {
			require.True(b.t, node.Spec.Unschedulable, "evicted before the cordon was stored")
		}
		return true, nil, apierrors.NewTooManyRequests("budget", 0)
	})
}

func (b *bench) removePod(name string) {
	require.NoError(b.t, b.api.CoreV1().Pods("ns").Delete(b.t.Context(), name, metav1.DeleteOptions{}))
}
