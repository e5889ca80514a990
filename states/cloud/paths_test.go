package cloud_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	. "github.com/nodefsm/nodefsm/states/cloud" //nolint:revive // a path reads better with bare names
)

func TestPaths(t *testing.T) {
	assert.Empty(t, fsmtest.Follow(t, Machine(), flows()...), "rules that no path takes")
}

func flows() []fsmtest.Paths { return []fsmtest.Paths{boots(), pushes()} }

func boots() fsmtest.Paths {
	configured := fsmtest.From(Network).To(KubeEnv).When(fsm.Is(First, Proven)).To(Disks, Firewall, Release, Images, Configure)
	starting := configured.To(StartKubelet)
	script := starting.To(Register, NodeReady, Commit, UserScript)
	return fsmtest.Paths{
		"a worker boots": script.To(Running).Stays(),
		"a server brings up its control plane first": starting.When(Server.Yes()).To(ControlPlane, AddOns, Register, NodeReady, Commit, UserScript, Running),
		"after a power cut it walks the whole path":  starting.Restarts().To(KubeEnv, Disks),

		"a kubelet on another configuration is stopped":       configured.When(KubeletStale.Yes()).To(StopKubelet, StartKubelet),
		"a kubelet that is not confirmed is configured again": starting.Fails().To(Configure),
		"with nothing to go back to, a step keeps trying":     starting.TimesOut().Stays(),

		"the user's script fails, and the node runs": script.Fails().To(Running),
		"the user's script hangs, and the node runs": script.TimesOut().To(Running),
	}
}

func pushes() fsmtest.Paths {
	staged := fsm.Is(PushStaged)
	running := fsmtest.From(Running).When(fsm.Is(Proven))
	trial := running.When(staged).To(AcceptPush).When(fsm.Is(PushNone), fsm.Is(OnTrial)).To(Disks, Firewall, Release, Images, Configure, StartKubelet)
	return fsmtest.Paths{
		"an unchecked push changes nothing":     running.When(fsm.Is(PushOffered)).Stays(),
		"a push is kept once the Node is Ready": trial.To(Register, NodeReady, Commit, UserScript, Running),
		"a push that hangs is rolled back":      trial.TimesOut().To(RollBack).When(fsm.Is(Proven)).To(Disks),
		"a push mends a boot that is stuck":     fsmtest.From(Release).When(fsm.Is(First)).Fails().Stays().When(staged).To(AcceptPush, Disks),
		"a push waits for a commit":             fsmtest.From(Commit).When(staged).To(UserScript, Running, AcceptPush),

		"certificates are renewed, with no download": running.When(RenewalDue.Yes()).To(Configure),
		"a push goes before a renewal":               running.When(RenewalDue.Yes(), staged).To(AcceptPush),
	}
}
