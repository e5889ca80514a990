package addons

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

var errBroken = errors.New("broken")

type step = func(*Steps, context.Context) error

// rig is a device whose k3s has just started. It is also the device's launcher,
// network and memory, and hears what its steps wait for.
type rig struct {
	actions.Launcher
	actions.Network
	actions.Recall
	*Steps
	t     *testing.T
	ctx   context.Context
	clock *actionstest.Clock
	fs    *actionstest.FS // which, like api.Put, is not counted among the effects
	api   actionstest.Kubernetes
	log   *observer.ObservedLogs

	memory    actions.Memory
	published map[string]string
	proxy     bool
	images    []string
	// pulled lists the images that containerd has fetched, which unpullable never is.
	pulled     []string
	unpullable string
	// onCall and onRun see each API call and each program, and may fail it.
	onCall func(actionstest.Call) error
	onRun  func(ctx context.Context, line string) error

	// effects are the API writes, file changes and programs. Uses counts reads of
	// the API too, and all fail from the use brokenAt on.
	effects, waits, addresses, deeds []string
	uses, brokenAt                   int
	progressedAt                     time.Duration
	unsynced                         bool
}

func withRig(t *testing.T, test func(r *rig)) {
	t.Helper()
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		r := &rig{t: t, clock: clock, fs: actionstest.NewFS(clock, actionstest.NewDisk()), published: releases()}
		r.ctx, r.api.Hook = actions.WithReporter(ctx, r), r.called
		core, log := observer.New(zap.WarnLevel)
		r.log, r.Steps = log, New(&device.Device{
			Host: actions.Host{
				FS: r.fs.WithHook(r.changed), Clock: clock, Launcher: r, Network: r, Kubernetes: &r.api, Changes: &actions.Signal{}, Arch: "amd64",
			},
			Recall: r, Settings: actions.DefaultSettings(), Log: zap.New(core),
		})
		r.d.SetIdentity(device.Identity{DeviceName: "Edge_A", Node: nodeName, UUID: deviceUUID})
		for name, content := range image() {
			r.write(name, content)
		}
		require.NoError(t, r.fs.MkdirAll(device.Vault, 0o700))
		r.newCA("Zmlyc3Q=")
		r.put(namespaceRef(systemNamespace), `{}`)
		r.addNode(nodeName)
		test(r)
	})
}

// withInstalled starts after first boot.
func withInstalled(t *testing.T, test func(r *rig)) {
	t.Helper()
	withRig(t, func(r *rig) {
		r.install()
		test(r)
	})
}

func (r *rig) use(effect string) error {
	if r.uses++; r.brokenAt > 0 && r.uses >= r.brokenAt {
		return errBroken
	}
	if effect != "" {
		r.effects = append(r.effects, effect)
	}
	return nil
}

func (r *rig) called(c actionstest.Call) error {
	if c.Verb == "list" && c.Ref.Kind == kube.PodKind {
		assert.Contains(r.t, c.Query.Fields, "spec.nodeName=", "lists the pods of the whole cluster")
	}
	effect := ""
	if c.Writes() {
		effect = c.Verb + " " + c.Ref.String()
	}
	err := r.use(effect)
	if err == nil && r.onCall != nil {
		err = r.onCall(c)
	}
	r.unsynced = r.unsynced || c.Writes() && err == nil
	return err
}

func (r *rig) changed(e actionstest.Effect) error {
	if err := r.use(e.Op + " " + e.Path); err != nil {
		return err
	}
	r.unsynced = r.unsynced && e.Op != "syncfs"
	// A member's etcd syncs each write by itself.
	if e.Op == "rename" && path.Dir(e.Path) == device.VarLib && !r.memory.Stage.Clustered() {
		assert.False(r.t, r.unsynced, "%s is set before its work is durable", e.Path)
	}
	return nil
}

func (r *rig) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	line := path.Base(c.Path) + " " + strings.Join(c.Args, " ")
	err := r.use("run " + line)
	if err == nil && r.onRun != nil {
		err = r.onRun(ctx, line)
	}
	command, isCtr := strings.CutPrefix(line, "k3s ctr -a "+device.ContainerdSocket+" -n k8s.io images ")
	switch words := strings.Fields(command); {
	case err != nil:
		return nil, err
	case !isCtr:
	case words[0] == "list":
		return []byte(strings.Join(r.images, "\n")), nil
	case words[0] == "import":
		tags, _ := readTags(strings.NewReader(r.text(words[1])))
		r.images = append(r.images, tags...)
	case words[0] == "tag":
		require.Contains(r.t, r.images, words[2])
		r.images = append(r.images, words[3])
	case words[0] == "rm":
		r.images = slices.DeleteFunc(r.images, func(image string) bool { return image == words[1] })
	}
	r.images = slices.Compact(slices.Sorted(slices.Values(r.images)))
	return nil, nil
}

func (r *rig) Fetch(_ context.Context, request actions.Request) (io.ReadCloser, error) {
	if request.Socket != "" {
		return io.NopCloser(strings.NewReader(r.askContainerd(path.Base(request.URL), request.Body))), nil
	}
	if content, ok := r.published[request.URL]; ok {
		return io.NopCloser(strings.NewReader(content)), nil
	}
	return nil, errors.New(request.URL + ": no route")
}

// askContainerd returns a gRPC message, or none for a call that fails.
func (r *rig) askContainerd(method string, request []byte) string {
	const empty, beforeName = "\x00\x00\x00\x00\x00", 9
	switch image := string(request[min(beforeName, len(request)):]); {
	case method == "ImageStatus" && slices.Contains(r.images, image):
		return empty + image
	case method == "PullImage" && image == r.unpullable:
		return ""
	case method == "PullImage":
		r.images, r.pulled = append(r.images, image), append(r.pulled, image)
	}
	return empty
}

func (r *rig) EnsureAddress(link string, address netip.Prefix) error {
	r.addresses = append(r.addresses, link+" "+address.String())
	return nil
}

func (r *rig) Listening(uint16) (bool, error)      { return r.proxy, nil }
func (r *rig) DefaultAddress() (netip.Addr, error) { return netip.MustParseAddr("198.51.100.7"), nil }
func (r *rig) Memory() actions.Memory              { return r.memory }
func (r *rig) Waiting(what string)                 { r.waits = append(r.waits, what) }
func (r *rig) Progressed()                         { r.progressedAt = r.clock.Uptime() }

func (r *rig) Announce(deed actions.Deed, text string) {
	r.deeds = append(r.deeds, string(deed)+": "+text)
}

// do runs steps that must succeed, and returns their effects.
func (r *rig) do(steps ...step) []string {
	r.t.Helper()
	r.effects = nil
	for _, s := range steps {
		require.NoError(r.t, s(r.Steps, r.ctx))
	}
	return r.effects
}

// ran returns what follows prefix in each program that the last steps ran.
func (r *rig) ran(prefix string) (rests []string) {
	for _, effect := range r.effects {
		if rest, ok := strings.CutPrefix(effect, "run "+prefix); ok {
			rests = append(rests, strings.TrimSpace(rest))
		}
	}
	return rests
}

func (r *rig) pass(d time.Duration) { r.clock.Wait(r.ctx, d, nil) }

func (r *rig) after(d time.Duration, change func()) {
	r.clock.Go(func() {
		r.pass(d)
		change()
	})
}

func (r *rig) write(name, content string) {
	require.NoError(r.t, files.Write(r.fs, name, []byte(content), 0o644))
}

func (r *rig) remove(names ...string) { require.NoError(r.t, files.Remove(r.fs, names...)) }

func (r *rig) text(name string) string {
	content, _ := afero.ReadFile(r.fs, name)
	return string(content)
}

func (r *rig) put(ref actions.Ref, patch string) { require.NoError(r.t, r.api.Put(ref, patch)) }

func (r *rig) drop(ref actions.Ref) {
	r.put(ref, `{"metadata": {"finalizers": null, "deletionTimestamp": "now"}}`)
}

func (r *rig) has(ref actions.Ref) bool { return slices.Contains(r.api.Refs(), ref) }

// field returns a part of an object as JSON, which is null if it is not there.
func (r *rig) field(ref actions.Ref, keys ...string) string {
	unhooked := r.api
	unhooked.Hook = nil
	value, _ := kube.Get[any](r.ctx, &unhooked, ref)
	for _, key := range keys {
		fields, _ := value.(map[string]any)
		value = fields[key]
	}
	encoded, err := json.Marshal(value)
	require.NoError(r.t, err)
	return string(encoded)
}

func (r *rig) addNode(name string) {
	r.put(kube.NodeRef(name), `{"status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "`+bootID+`"}}}`)
}

func (r *rig) addPod(name, node, labels string) actions.Ref {
	ref := named(kube.PodKind, name)
	r.put(ref, fmt.Sprintf(`{"metadata": {"labels": {%s}}, "spec": {"nodeName": %q}, "status": {"phase": "Running"}}`, labels, node))
	return ref
}

// newCA does what k3s does on its first start, and on joining.
func (r *rig) newCA(serverCA string) {
	ca, err := pki.NewAuthority("client-ca", r.clock.Now(), 2*debugUserLifetime)
	require.NoError(r.t, err)
	r.write(k3s.TLSDir+"/client-ca.crt", string(ca.Certificate))
	r.write(k3s.TLSDir+"/client-ca.key", string(ca.Key))
	r.write(actions.KubeconfigFile, adminKubeconfig(serverCA))
}

// join makes the node a member, by the parameters that it has saved.
func (r *rig) join(clusterType actions.ClusterType, changes ...func(*pillar.Join)) {
	join := pillar.Join{Cluster: actions.Cluster{ID: clusterID, Type: clusterType, Address: netip.MustParsePrefix("192.0.2.12/28")}}
	for _, change := range changes {
		change(&join)
	}
	saved, err := json.Marshal(join)
	require.NoError(r.t, err)
	r.write(device.JoinFile, string(saved))
	r.write(string(device.LabelsDone), "")
	r.memory = actions.Memory{Stage: actions.StageMember, Cluster: join.Cluster}
}

// startAddOns does the work of the operators and the kubelet.
func (r *rig) startAddOns() {
	for _, name := range []string{
		"kube-system/kube-multus-ds", "kubevirt/virt-handler",
		"longhorn-system/longhorn-manager", "longhorn-system/longhorn-csi-plugin", "longhorn-system/engine-image-ei",
	} {
		r.put(named(kube.DaemonSet, name), `{"status": {"desiredNumberScheduled": 1, "numberReady": 1}}`)
	}
	for _, name := range []string{
		"kubevirt/virt-operator", "cdi/cdi-operator",
		"longhorn-system/csi-attacher", "longhorn-system/csi-provisioner", "longhorn-system/csi-resizer", "longhorn-system/csi-snapshotter",
	} {
		r.put(named(kube.Deployment, name), `{"status": {"availableReplicas": 1}}`)
	}
	for _, ref := range []actions.Ref{kubeVirt().object, cdi().object} {
		r.put(ref, `{"status": {"phase": "Deployed"}}`)
	}
	manager := r.addPod("longhorn-system/instance-manager-a", nodeName, `"longhorn.io/component": "instance-manager"`)
	r.put(manager, `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
	r.put(longhornRef(longhornNodeKind, nodeName), `{"metadata": {"finalizers": ["longhorn.io"]}, "spec": {"name": "`+nodeName+`", "disks": {"default": {"path": "/v"}}},
		"status": {"conditions": [{"type": "Schedulable", "status": "True"}]}}`)
	r.put(longhornRef(engineImageKind, "ei"), `{"status": {"ownerID": "edge-b", "nodeDeploymentMap": {"`+nodeName+`": true}}}`)
	r.put(named(classKind, "longhorn"), `{"provisioner": "driver.longhorn.io"}`)
}

// each returns one step for each of the named add-ons.
func each(do func(*Steps, context.Context, string) error, names ...string) (steps []step) {
	for _, name := range names {
		steps = append(steps, func(s *Steps, ctx context.Context) error { return do(s, ctx, name) })
	}
	return steps
}

// inTurn joins steps into one, which ends at the first failure.
func inTurn(steps ...[]step) step {
	return func(s *Steps, ctx context.Context) error {
		for _, next := range slices.Concat(steps...) {
			if err := next(s, ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func applying() []step {
	return append([]step{(*Steps).ReadyNode}, each((*Steps).ApplyAddOn, "multus", "debug-user", "kubevirt", "cdi", "longhorn", "descheduler")...)
}

// updateComponents and breakTie take the steps that the lifecycle would, if their chore finds them due.
func updateComponents(s *Steps, ctx context.Context) error {
	if err := s.CheckComponents(ctx); err != nil || !s.update.observe(s.d.Clock).Due {
		return err
	}
	err := inTurn([]step{(*Steps).BeginComponentUpdate}, each((*Steps).UpdateComponent, "multus", "kubevirt", "cdi", "longhorn"),
		[]step{(*Steps).FinishComponentUpdate})(s, ctx)
	if s.update.observe(s.d.Clock).GivenUp {
		return errors.Join(err, s.PostponeComponentUpdate(ctx))
	}
	return err
}

func breakTie(s *Steps, ctx context.Context) error {
	if err := s.CheckTieBreaker(ctx); err != nil || !s.tie.observe(s.d.Clock).Due {
		return err
	}
	return inTurn(tieBreaking())(s, ctx)
}

func tieBreaking() []step {
	return []step{(*Steps).CordonTieBreaker, (*Steps).DrainTieBreaker, (*Steps).MoveReplicas, (*Steps).ConfineAddOns}
}

func (r *rig) install() {
	r.do(applying()...)
	r.startAddOns()
	r.do((*Steps).AwaitAddOns)
}

// outcome is all that steps leave behind, but for keys, which differ each time.
func (r *rig) outcome() map[string]string {
	all := map[string]string{"images": strings.Join(r.images, " ")}
	for _, ref := range r.api.Refs() {
		all[ref.String()] = r.field(ref)
	}
	for _, dir := range []string{device.VarLib, k3s.ManifestsDir, keptDir, actions.RunDir} {
		names, _ := afero.Glob(r.fs, dir+"/[a-z]*")
		for _, name := range names {
			all[name] = r.text(name)
		}
	}
	all["debug user"] = fmt.Sprint(r.text(actions.DebugKubeconfigFile) != "")
	return all
}

// checkResumable breaks the API, the disk and all programs from each use in turn,
// and checks that another try ends as an undisturbed run does.
func checkResumable(t *testing.T, prepare func(*rig), steps ...step) {
	var want map[string]string
	var uses int
	withRig(t, func(r *rig) {
		prepare(r)
		r.uses = 0
		r.do(steps...)
		want, uses = r.outcome(), r.uses
	})
	for at := 1; at <= uses && !t.Failed(); at++ {
		withRig(t, func(r *rig) {
			prepare(r)
			r.uses, r.brokenAt = 0, at
			for _, s := range steps {
				ctx, cancel := actions.WithTimeout(r.ctx, r.clock, 10*time.Second)
				if s(r.Steps, ctx) != nil {
					r.brokenAt = 0
					r.do(s)
				}
				cancel()
			}
			assert.Equal(t, want, r.outcome(), "broken from use %d", at)
		})
	}
}
