package node_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	ours, theirs = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"

	sqlite, etcd = "/var/lib/rancher/k3s/server/db/state.db", "/var/lib/rancher/k3s/server/db/etcd/member/wal/0.wal"
	saved        = "/persist/vault/kube-save-var-lib/rancher/k3s/server/db/state.db"

	addOns     = "multus debug-user kubevirt cdi longhorn descheduler addons-ready snapshot running"
	founding   = "accept-wish rotate-token stop-standalone found-etcd rewire running"
	joining    = "accept-wish await-peer stop-standalone drop-identity! join rewire running"
	removal    = "keep-standalone remove-descheduler! uninstall-longhorn! remove-longhorn! remove-cdi! remove-kubevirt! remove-multus! "
	restoring  = "restore! wipe-replicas! running"
	leaving    = "record-leave leave-reboot confirm-leave " + restoring
	absentFile = "<absent>"
)

// tree is a copy of a node's files.
type tree map[string]string

func (t tree) with(more ...tree) tree {
	all := maps.Clone(t)
	for _, m := range more {
		maps.Copy(all, m)
	}
	return all
}

func markers(names ...string) tree {
	t := tree{}
	for _, name := range names {
		t["/var/lib/"+name] = ""
	}
	return t
}

func standalone() tree {
	return markers("k3s_installed_unpacked", "multus_initialized", "debuguser-initialized", "kubevirt_initialized",
		"longhorn_initialized", "node-labels-initialized", "all_components_initialized").with(tree{sqlite: "data", saved: "data"})
}

func member() tree { return standalone().with(markers("edge-node-cluster-mode"), tree{etcd: "data"}) }

func wish(id string, founder bool, kind actions.ClusterType) tree {
	return tree{
		actions.ClusterConfigTopic: fmt.Sprintf(`{"ClusterID":{"UUID":%q},"ClusterType":%d}`, id, kind),
		actions.ClusterStatusTopic: fmt.Sprintf(`{"ClusterID":{"UUID":%q},"ClusterInterface":"eth1","ClusterIPIsReady":true,"BootstrapNode":%t,
			"ClusterIPPrefix":{"IP":"192.0.2.12","Mask":"////8A=="},"JoinServerIP":"192.0.2.11","EncryptedClusterToken":"token"}`, id, founder),
	}
}

func joinedTo(id string) tree { return tree{"/var/lib/nodefsm/join.json": `{"id":"` + id + `"}`} }

func planFor(t *testing.T, contents tree, record runner.Record[actions.Memory], opts node.Options, more ...node.Extender[actions.EVE]) (p node.Plan, path string) {
	t.Helper()
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		for name, content := range contents {
			if content != absentFile {
				require.NoError(t, files.Write(fsys, name, []byte(content), 0o644))
			}
		}
		if record.State != "" {
			store := runner.NewStore(fsys, node.EVEStoreDir, func(actions.Memory, fsm.Step) actions.Memory { return record.Payload })
			store.Enter(fsm.Step{To: record.State}, fsm.Spec{})
			require.NoError(t, store.Flush())
		}
		readOnly := fsys.WithHook(func(e actionstest.Effect) error {
			t.Errorf("a plan does %s %s", e.Op, e.Path)
			return errors.ErrUnsupported
		})
		var err error
		opts.Copy = true
		p, err = node.EVE().With(more...).Kind().Offline(actions.Host{FS: readOnly, Clock: clock, Arch: "amd64"}, opts).Plan()
		require.NoError(t, err)
	})
	var names []string
	for _, step := range p.Path {
		names = append(names, string(step.State)+map[bool]string{true: "!"}[step.Destructive])
	}
	return p, strings.Join(names, " ")
}

func TestPlan_FromMarkersAlone(t *testing.T) {
	founder, joiner := wish(ours, true, actions.ReplicatedCluster), wish(ours, false, actions.ReplicatedCluster)
	midJoin, unlabelled := markers("edge-node-cluster-mode"), tree{"/var/lib/node-labels-initialized": absentFile}
	noCluster := tree{actions.ClusterConfigTopic: `{"ClusterID":{"UUID":"00000000-0000-0000-0000-000000000000"}}`}
	inVault := tree{}
	for name, content := range standalone() {
		inVault[strings.Replace(name, "/var/lib/", "/persist/vault/kube/", 1)] = content
	}
	for name, c := range map[string]struct {
		files tree
		path  string
	}{
		"blank":                       {tree{}, "k3s-install node-ready " + addOns},
		"blank, with a waiting wish":  {founder, "k3s-install node-ready " + addOns + " " + founding},
		"half installed":              {markers("k3s_installed_unpacked", "multus_initialized", "debuguser-initialized", "kubevirt_initialized"), "node-ready longhorn descheduler addons-ready snapshot running"},
		"standalone":                  {standalone(), ""},
		"only /persist was copied":    {inVault, ""},
		"founder":                     {standalone().with(founder), founding},
		"joiner":                      {standalone().with(joiner), joining},
		"founder in base mode":        {standalone().with(wish(ours, true, actions.BaseCluster)), "accept-wish " + removal + founding},
		"joiner in base mode":         {standalone().with(wish(ours, false, actions.BaseCluster)), "accept-wish await-peer " + removal + joining},
		"member":                      {member().with(joiner), ""},
		"member before its status":    {member().with(joiner, tree{actions.ClusterStatusTopic: absentFile}), ""},
		"member that is draining":     {member().with(joiner, tree{actions.ClusterConfigTopic: absentFile}), ""},
		"member with a torn config":   {member().with(tree{actions.ClusterConfigTopic: `{"Clus`}), ""},
		"later member before pillar":  {member().with(tree{"/var/lib/applied-kube-version": "3\n"}), ""},
		"member of a deleted cluster": {member(), leaving},
		"member with no snapshot":     {member().with(tree{saved: absentFile}), "record-leave leave-reboot confirm-leave restore! wipe-replicas! k3s-install node-ready " + addOns},
		"about to leave":              {member().with(markers("convert-to-single-node"), joiner), restoring + " " + joining},
		"marked before the join":      {standalone().with(midJoin, joiner), joining},
		"marked, and withdrawn":       {standalone().with(midJoin), leaving},
		"marked, and in doubt":        {standalone().with(midJoin, joiner, tree{actions.ClusterStatusTopic: absentFile}), "accept-wish"},
		"join under way":              {member().with(joiner, tree{"/var/lib/transition-to-cluster": "1700000000 2"}), "join rewire running"},
		"migration cut short":         {member().with(founder, unlabelled), "accept-wish found-etcd rewire running"},
		"on an etcd of its own":       {standalone().with(tree{etcd: "data", sqlite: absentFile}), ""},
		"own etcd, and a wish":        {standalone().with(joiner, tree{etcd: "data", sqlite: absentFile}), ""},
		"dismissed, marker cleared":   {standalone().with(tree{etcd: "data", "/var/lib/rancher/k3s/server/db/etcd/tombstone": ""}), leaving},
		"a leftover base marker":      {standalone().with(markers("base-k3s-mode")), ""},
		"later image before pillar":   {member().with(tree{"/etc/kube/04-multinode-watch-cache.yaml": ""}, noCluster), ""},
		"founder that lost its etcd":  {standalone().with(midJoin, founder, tree{sqlite: absentFile, sqlite + ".migrated": "data"}), joining},
		"half restored":               {markers("k3s_installed_unpacked").with(tree{saved: "data", sqlite: "da"}), "finish-restore running"},
		"a new override":              {standalone().with(tree{"/persist/vault/k3s-user-override.yaml": "debug: true"}), "stage-override verify-override keep-override running"},
		"a staged release":            {standalone().with(markers("k3s/staged/v1.34.2+k3s1/k3s")), "back-up-k3s switch-k3s verify-k3s finish-update running"},
	} {
		_, path := planFor(t, c.files, runner.Record[actions.Memory]{}, node.Options{})
		assert.Equal(t, c.path, path, name)
	}
}

func TestPlan_TrustsTheRecordOnlyIfTheMarkersAgree(t *testing.T) {
	founder, joiner := wish(ours, true, actions.ReplicatedCluster), wish(ours, false, actions.ReplicatedCluster)
	in := func(stage actions.Stage, role actions.Role) actions.Memory {
		return actions.Memory{Stage: stage, Committed: true, Formed: stage == actions.StageMember, Cluster: actions.Cluster{ID: ours, Role: role}}
	}
	asJoiner, asFounder := in(actions.StageMember, actions.Joining), in(actions.StageMember, actions.Founding)
	leaver := actions.Memory{Stage: actions.StageLeaving, BootID: "earlier"}
	retrying := in(actions.StageJoining, actions.Joining)
	retrying.BootID = "earlier"
	for name, c := range map[string]struct {
		files  tree
		state  fsm.State
		memory actions.Memory
		path   string
	}{
		"mid first boot":            {markers("k3s_installed_unpacked", "multus_initialized", "debuguser-initialized"), "cdi", actions.Memory{}, "cdi longhorn descheduler addons-ready snapshot running"},
		"ahead of its markers":      {markers("k3s_installed_unpacked"), "longhorn", actions.Memory{}, "node-ready " + addOns},
		"vault wiped":               {tree{}, "running", actions.Memory{}, "k3s-install node-ready " + addOns},
		"a state of a later format": {standalone(), "levitating", actions.Memory{}, ""},
		"another role is no wish":   {member().with(joinedTo(ours), founder), "running", asJoiner, ""},
		"another cluster":           {member().with(joinedTo(ours), wish(theirs, false, 2)), "running", asJoiner, leaving + " " + joining},
		"the script has moved it":   {member().with(wish(theirs, false, 2)), "running", asJoiner, ""},
		"the script has left":       {standalone(), "record-leave", in(actions.StageLeaving, actions.Joining), ""},
		"the script has joined":     {member().with(joinedTo(ours), joiner), "drop-identity", in(actions.StageJoining, actions.Joining), ""},
		"a lost etcd is for a cure": {standalone().with(markers("edge-node-cluster-mode"), joinedTo(ours), founder), "running", asFounder, ""},
		"founder that lost it all":  {founder, "running", asFounder, "k3s-install node-ready " + addOns + " " + joining},
		"wipe already done":         {standalone(), "wipe-replicas", leaver, ""},
		"wipe before a new restore": {member().with(markers("convert-to-single-node")), "wipe-replicas", leaver, restoring},
		"withdrawn while waiting":   {standalone().with(joinedTo(ours)), "await-peer", actions.Memory{Stage: actions.StagePending, Cluster: asJoiner.Cluster}, "running"},
		"mid retry":                 {member().with(joinedTo(ours), joiner), "join-retry-reboot", retrying, "join-retry-reboot join rewire running"},
	} {
		_, path := planFor(t, c.files, runner.Record[actions.Memory]{State: c.state, Payload: c.memory}, node.Options{})
		assert.Equal(t, c.path, path, name)
	}
}

func TestPlan_NamesEveryUnusableInput(t *testing.T) {
	broken := tree{
		actions.ClusterStatusTopic: "", actions.ClusterConfigTopic: "[]", actions.K3sVersionTopic: `{"K3sVersion":"latest"}`,
		actions.VNCRequestFile: `{"VMIName":"--help","VNCPort":5900}`, "/persist/vault/k3s-user-override.yaml": "a: [", "/persist/nodefsm/state.json": "{",
	}
	p, path := planFor(t, member().with(broken), runner.Record[actions.Memory]{}, node.Options{})
	assert.Empty(t, path)
	assert.Equal(t, "unknown", p.Facts["cluster-wish"])
	for _, problem := range p.Problems {
		assert.Contains(t, broken, problem.Path)
		delete(broken, problem.Path)
	}
	assert.Empty(t, broken)
}

func TestPlan_FollowsTheSettings(t *testing.T) {
	settings := actions.DefaultSettings()
	settings.AddOns.KubeVirt = false
	_, path := planFor(t, tree{}, runner.Record[actions.Memory]{}, node.Options{Settings: &settings})
	assert.Equal(t, "k3s-install node-ready multus debug-user longhorn descheduler addons-ready snapshot running", path)
}

func TestEVE_RefusesAnotherKindOfHostAndTouchesNothing(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		_, err := node.EVE().New(actions.Host{FS: fsys}, node.Options{})
		require.ErrorContains(t, err, "not an EVE node")
		names, err := files.List(fsys, "/")
		require.NoError(t, err)
		assert.Empty(t, names)
	})
}

func TestPlan_ShowsANewRevisionOfAnAddOn(t *testing.T) {
	installed := standalone().with(tree{"/var/lib/nodefsm/addons/tried/tunnel": "standalone 2\n"})
	for revision, want := range map[int]string{1: "", 2: "", 3: "add-tunnel running"} {
		_, path := planFor(t, installed, runner.Record[actions.Memory]{}, node.Options{}, node.AddOn{Name: "tunnel", Doc: "Make a tunnel.", Revision: revision})
		assert.Equal(t, want, path, revision)
	}
}
