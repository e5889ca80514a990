package node

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	cloudstates "github.com/nodefsm/nodefsm/states/cloud"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// BadConfig says that a node's configuration file cannot be used, so that nothing
// is known of what its owner allows. The node then runs what it has installed,
// and does nothing else. This file says what that comes to.
type BadConfig struct {
	File string
	// Err has a line for each mistake, such as "FILE:3: unknown key".
	Err error
}

// awaited completes "waiting for".
func (b *BadConfig) awaited() string {
	return "a usable configuration: " + strings.ReplaceAll(b.Err.Error(), "\n", "; ")
}

func (b *BadConfig) problems() (problems []actions.Problem) {
	if b == nil {
		return nil
	}
	place := regexp.MustCompile(`^` + regexp.QuoteMeta(b.File) + `:(\d+):`)
	for mistake := range strings.SplitSeq(b.Err.Error(), "\n") {
		problems = append(problems, actions.Problem{Path: b.File, Message: "not in force: " + place.ReplaceAllString(mistake, "line $1:")})
	}
	return problems
}

// unknownSettings ask for nothing optional.
func unknownSettings() actions.Settings {
	s := actions.DefaultSettings()
	s.Unknown, s.AddOns = true, actions.AddOns{}
	return s
}

// holdsEVE reports whether a state's action waits for the configuration. An EVE node
// goes as far as the first state in which k3s runs, so what a power cut has left
// half done is finished, and it installs no k3s.
func holdsEVE(state fsm.Spec) bool {
	return state.Is(lifecycle.K3sInstall) ||
		slices.ContainsFunc(state.Needs, func(n fsm.Need) bool { return n.Service == lifecycle.K3s && n.Demand != fsm.Stopped })
}

// pausesEVE reports whether the state's rules wait too. Those of a trial do not,
// since they are the way back to a k3s that works.
func pausesEVE(state fsm.Spec) bool {
	return holdsEVE(state) && !state.Is(lifecycle.K3sUpdate) && !state.Is(lifecycle.OverrideTrial)
}

func (b *BadConfig) skipsEVE(chore fsm.ChoreSpec) bool {
	return b != nil && !slices.Contains(choresWithoutSettings(), chore.Name)
}

// choresWithoutSettings keep what is installed at work, and do nothing that a
// setting could forbid.
func choresWithoutSettings() []string {
	return []string{
		"logs", "kubeconfigs", "cni", "node-password", "vnc-caller", "join-parameters", "peers", "master-leases", "images", "boot-image",
		"node-labels", "multus", "debug-user", "cdi-proxy", "longhorn-repair", "nsmounter", "sriov", "registration", "kube-vip",
		"cpu-return", "set-aside", "snapshot",
	}
}

// holdsCloud keeps a cloud node from being set up, and lets one that has been come up again.
func holdsCloud(steps actions.Cloud) func(fsm.Spec) bool {
	return func(state fsm.Spec) bool { return state.Is(cloudstates.Applying) && !steps.Observe().Proven }
}

// skipsCloud leaves out the download of a pushed release.
func (b *BadConfig) skipsCloud(chore fsm.ChoreSpec) bool {
	return b != nil && chore.Name == "stage-push"
}
