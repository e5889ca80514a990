package cloud

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Each of these holds a whole set of attributes. The trial, if there is one, is
// in force; one rename proves or rejects it.
const (
	provenFile   = home + "/kube-env/proven.json"
	trialFile    = home + "/kube-env/trial.json"
	rejectedFile = home + "/kube-env/rejected.json"
)

// LoadKubeEnv implements [actions.CloudSettings]. Only a first boot needs the source.
func (n *instance) LoadKubeEnv(ctx context.Context) error {
	proven, provenErr := n.load(provenFile)
	trial, trialErr := n.load(trialFile)
	if err := errors.Join(provenErr, trialErr); err != nil {
		return err
	}
	if proven == nil && trial == nil {
		var err error
		if trial, err = n.read(ctx); err != nil {
			return err
		}
		if err := n.saveTrial(trial); err != nil {
			return err
		}
	}
	n.learn(func(k *known) { k.proven, k.trial = proven, trial })
	return nil
}

// load returns nil for a file that is missing or of no use: the source has a better one.
func (n *instance) load(name string) (*kubeenv.Env, error) {
	content, err := files.Read(n.host.FS, name, smallFile)
	var a kubeenv.Attributes
	if err != nil || json.Unmarshal(content, &a) != nil {
		return nil, files.IgnoreMissing(err)
	}
	env, _ := kubeenv.ParseStored(a)
	return env, nil
}

func encode(a kubeenv.Attributes) []byte {
	encoded, _ := json.Marshal(a) // strings always can be
	return encoded
}

func (n *instance) saveTrial(env *kubeenv.Env) error {
	return files.Write(n.host.FS, trialFile, encode(env.Attributes), 0o600)
}

func (n *instance) rejected(a kubeenv.Attributes) bool {
	var rejected kubeenv.Attributes
	return json.Unmarshal([]byte(n.text(rejectedFile)), &rejected) == nil && rejected == a
}

func (n *instance) forgive() error { return files.Remove(n.host.FS, rejectedFile) }

// CheckKubeEnv implements [actions.CloudSettings].
func (n *instance) CheckKubeEnv(ctx context.Context) error {
	a, err := n.published(ctx)
	if old := n.know().offer; err != nil || old != nil && *old == a {
		return err
	}
	// A kube-env that was rolled back gets another chance if it is pushed anew.
	if !n.rejected(a) {
		if err := n.forgive(); err != nil {
			return err
		}
	}
	n.learn(func(k *known) { k.offer = &a })
	return files.Update(n.host.FS, actions.CloudOffer, fmt.Appendf(nil, "%x\n", sha256.Sum256(encode(a))), 0o600)
}

// StagePush implements [actions.CloudSettings].
func (n *instance) StagePush(ctx context.Context) error {
	k := n.know()
	if n.rejected(*k.offer) {
		return fmt.Errorf("%s: rolled back, because the node did not come up with it; the history says why", n.source())
	}
	env, err := n.parse(*k.offer)
	if err != nil {
		return err
	}
	if k.proven != nil {
		if err := k.proven.CanBecome(env); err != nil {
			return fmt.Errorf("%s: %w", n.source(), err)
		}
	}
	if err := n.keepsStateDisk(k.env(), env); err != nil {
		return err
	}
	if err := n.stage(ctx, env, pushScratch); err != nil {
		return err
	}
	if env.Server != nil { // not at boot, where a bad add-on must not keep the control plane down
		if _, err := n.addOns(env); err != nil {
			return err
		}
	}
	n.learn(func(k *known) { k.staged = env })
	return nil
}

// keepsStateDisk refuses another state disk once one is mounted, even if no
// kube-env is proven yet: the next boot would not find what is written to it.
func (n *instance) keepsStateDisk(now, next *kubeenv.Env) error {
	if now == nil || now.Server == nil || next.Server == nil || now.Server.StateDisk == next.Server.StateDisk {
		return nil
	}
	mounts, err := n.host.FS.MountPoints()
	if slices.Contains(mounts, stateDir) {
		return fmt.Errorf("%s: STATE_DISK cannot change while %s is mounted", n.source(), now.Server.StateDisk)
	}
	return err
}

// AcceptPush implements [actions.CloudSettings].
func (n *instance) AcceptPush(context.Context) error {
	k := n.know()
	if k.proven != nil && k.proven.CanBecome(k.staged) != nil {
		// The first kube-env was proven meanwhile. Staging again reports that.
		n.learn(func(k *known) { k.staged = nil })
		return nil
	}
	if err := n.saveTrial(k.staged); err != nil {
		return err
	}
	n.learn(func(now *known) { now.trial, now.staged = k.staged, nil })
	n.announce(unsettled)
	return nil
}

// Commit implements [actions.CloudSettings].
func (n *instance) Commit(ctx context.Context) error {
	if err := n.endTrial(provenFile, func(k *known) { k.proven = k.env() }); err != nil {
		return err
	}
	env := n.env()
	n.welcome(ctx, env)
	return n.prune(env)
}

// RollBack implements [actions.CloudSettings].
func (n *instance) RollBack(context.Context) error { return n.endTrial(rejectedFile, func(*known) {}) }

func (n *instance) endTrial(as string, change func(*known)) error {
	if n.know().trial == nil {
		return nil
	}
	// After a failed sync the rename may have happened.
	if err := files.IgnoreMissing(n.host.FS.Rename(trialFile, as)); err != nil {
		return err
	}
	if err := files.Sync(n.host.FS, path.Dir(as)); err != nil {
		return err
	}
	n.learn(func(k *known) { change(k); k.trial = nil })
	return nil
}
