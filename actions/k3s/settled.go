package k3s

import (
	"context"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// trialAnnotation names the release that a Node may yet roll back.
// No time would do in its place: each power cut starts a trial anew, and a node may be off for days.
const trialAnnotation = "nodefsm.github.io/on-trial"

// releaseStands covers the moments in which a Node shows a release before it shows the trial, or after a roll-back.
// It also outlasts a trial that fails soon, on a node whose runner shows none.
const releaseStands = 4 * time.Minute

// showTrial keeps [trialAnnotation] true to the node. Its callers come round again after a failure.
func (s *Steps) showTrial(ctx context.Context, api actions.Kubernetes) {
	ref := kube.NodeRef(s.Owner.NodeName())
	node, err := kube.Get[kube.Node](ctx, api, ref)
	tried := s.Memory().K3s.Trying
	if err != nil || node.Annotations[trialAnnotation] == tried {
		return
	}
	var value *string
	if tried != "" {
		value = &tried
	}
	s.tolerate("showing the trial on the Node", kube.Set(ctx, api, ref, value, "metadata", "annotations", trialAnnotation))
}

// sighting is a Node's release, and the uptimes between which it has been seen with that.
type sighting struct {
	release      actions.K3sVersion
	since, until time.Duration
}

// unsettled completes "waiting for" unless another Node can be taken to keep the release that it runs. A node
// that went by another's trial would be left too far ahead of it, or with nothing to go back to.
func (s *Steps) unsettled(node string, runs actions.K3sVersion, annotations map[string]string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, seen := s.Clock.Uptime(), s.sightings[node]
	onTrial := runs != "" && annotations[trialAnnotation] == string(runs)
	if onTrial || seen.release != runs || now-seen.until > releaseStands/2 { // one that was out of sight may be on another trial
		seen.since = now
	}
	s.sightings[node] = sighting{runs, seen.since, now}
	switch {
	case onTrial:
		return fmt.Errorf("node %s to end its trial of %.40s", node, runs)
	case now-seen.since < releaseStands:
		return fmt.Errorf("node %s to keep %.40s for %v", node, runs, releaseStands)
	}
	return nil
}
