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

// upFile exists once the node has come up in this boot.
const upFile = actions.RunDir + "/up"

// LoadKubeEnv implements [actions.CloudSettings]. Only a first boot needs the source.
func (n *instance) LoadKubeEnv(ctx context.Context) error {
	source, _ := json.Marshal(Config{KubeEnv: n.cfg.KubeEnv, MasterCerts: n.cfg.MasterCerts, MetadataHost: n.cfg.MetadataHost}) // strings always can be
	_ = files.Update(n.host.FS, sourceFile, source, 0o600)                                                                      // only "plan" needs it
	if err := n.loadStored(); err != nil || n.env() != nil {
		return err
	}
	trial, err := n.read(ctx)
	if err != nil {
		return err
	}
	if err := n.saveTrial(trial); err != nil {
		return err
	}
	n.learn(func(k *known) { k.trial = trial })
	return nil
}

func (n *instance) loadStored() error {
	proven, provenErr := n.load(provenFile)
	trial, trialErr := n.load(trialFile)
	fallback, err := n.loadFallback(proven)
	if err := errors.Join(provenErr, trialErr, err); err != nil {
		return err
	}
	n.learn(func(k *known) { k.proven, k.trial, k.fallback = proven, trial, fallback })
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

func digest(a kubeenv.Attributes) string { return fmt.Sprintf("%x", sha256.Sum256(encode(a))) }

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
	return files.Update(n.host.FS, actions.CloudOffer, []byte(digest(a)+"\n"), 0o600)
}

// vet returns the kube-env that the node can be given in place of its own.
func (n *instance) vet(a kubeenv.Attributes) (*kubeenv.Env, error) {
	k := n.know()
	if n.rejected(a) {
		return nil, pushUndone.Errorf("%s: rolled back, because the node did not come up with it; the history says why", n.source())
	}
	env, err := kubeenv.Parse(a)
	if err == nil && k.proven != nil {
		err = k.proven.CanBecome(env)
	}
	if err == nil {
		err = n.keepsStateDisk(k.env(), env)
	}
	if err != nil {
		return nil, pushRefused.Errorf("%s: %w", n.source(), err)
	}
	return env, nil
}

// StagePush implements [actions.CloudSettings].
func (n *instance) StagePush(ctx context.Context) error {
	env, err := n.vet(*n.know().offer)
	if err != nil {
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
		return fmt.Errorf("STATE_DISK cannot change while %s is mounted", stateDir)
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
	if k.backup != nil && k.backup.Sum != "" && k.atStake() {
		if err := n.saveFallback(fallback{backup: *k.backup, For: digest(k.proven.Attributes)}, actions.CloudUndoPending); err != nil {
			return err
		}
	}
	if err := n.saveTrial(k.staged); err != nil {
		return err
	}
	n.learn(func(now *known) { now.trial, now.staged, now.backup, now.committed = k.staged, nil, nil, false })
	n.announce(unsettled)
	return nil
}

// Commit implements [actions.CloudSettings].
func (n *instance) Commit(ctx context.Context) error {
	if err := n.endTrial(provenFile, func(k *known) { k.proven = k.env() }); err != nil {
		return err
	}
	if err := errors.Join(n.dropFallback(), files.Update(n.host.FS, upFile, nil, 0o600)); err != nil {
		return err
	}
	env := n.env()
	if env.Server != nil && env.Server.Encryption.Lenient == nil {
		if err := files.Remove(n.host.FS, plainDataFile); err != nil {
			return err
		}
	}
	n.learn(func(k *known) { k.committed = true })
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
