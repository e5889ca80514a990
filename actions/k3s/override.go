package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// wantedOverride returns the operator's file if k3s could read it.
func (s *Steps) wantedOverride() ([]byte, error) {
	if s.Layout.Config != "" && !s.Copy {
		return s.operatorsOverride()
	}
	content, err := s.readConfig(s.Layout.Override)
	return content, files.IgnoreMissing(err)
}

// readConfig's error is [fs.ErrNotExist] or a [*input.Error].
func (s *Steps) readConfig(name string) ([]byte, error) {
	content, err := files.Read(s.FS, name, ConfigLimit)
	if err := input.Flaw(name, content); err != nil {
		return nil, err
	}
	if err == nil {
		err = checkOverride(content)
	}
	if files.IgnoreMissing(err) != nil {
		return nil, input.Remediable(cmp.Or(actions.RemedyOf(err), s.Terms.fill(overrideInvalid)), name, "not applied: %s", strings.TrimPrefix(err.Error(), name+": "))
	}
	return content, err
}

// checkOverride accepts nothing, or one mapping. A key may repeat, as k3s allows.
func checkOverride(content []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for first := true; ; first = false {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && strings.Contains(err.Error(), "unknown anchor") {
			return errors.New("a value that starts with * must be quoted") // the library would quote it
		} else if err != nil {
			return err
		}
		switch root := document.Content[0]; {
		case root.Tag == "!!null":
		case root.Kind != yaml.MappingNode:
			return fmt.Errorf("line %d: expected settings of the form \"key: value\"", root.Line)
		case !first:
			return fmt.Errorf("line %d: k3s would ignore this second YAML document", root.Line)
		}
	}
}

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// changedOverride gives [actions.K3sObservation.Override]. Its error says why
// the operator's file is not in use.
func (s *Steps) changedOverride() (string, error) {
	wanted, err := s.wantedOverride()
	if err != nil {
		return "", err
	}
	good, err := files.Read(s.FS, s.Layout.GoodOverride, ConfigLimit)
	if files.IgnoreMissing(err) != nil || bytes.Equal(wanted, good) {
		return "", nil
	}
	if trial := s.Memory().Override; trial.Rejected == s.digestOfOverride(wanted) {
		return trial.Rejected, input.Remediable(s.Terms.fill(rolledBack), s.Layout.operatorsFile(), "rolled back, since k3s did not return with it%s: %s", prospect(trial), trial.Why)
	}
	return s.digestOfOverride(wanted), nil
}

// override returns the one to start k3s with. A node that is installing, founding or
// joining has no working k3s to lose, so a correction reaches it at once. First boot
// never does without, since some settings cannot be given to a datastore later.
func (s *Steps) override() ([]byte, error) {
	m := s.Memory()
	if m.Override.Trying != "" {
		if trial, err := files.Read(s.FS, s.Layout.TrialOverride, ConfigLimit); err == nil && digest(trial) == m.Override.Trying {
			return trial, nil
		}
	}
	good, err := files.Read(s.FS, s.Layout.GoodOverride, ConfigLimit)
	firstUse := errors.Is(err, fs.ErrNotExist) || !s.Past.PastFirstBoot()
	if firstUse || s.converting() {
		if wanted, err := s.wantedOverride(); err == nil && digest(wanted) != m.Override.Rejected && (firstUse || !s.passesOver(wanted)) {
			return wanted, nil
		}
	}
	return good, files.IgnoreMissing(err)
}

func (s *Steps) converting() bool {
	stage := s.Memory().Stage
	return stage == actions.StageFounding || stage == actions.StageJoining
}

// goodOverride returns the digest of the last one that worked, or "" if that cannot be read.
func (s *Steps) goodOverride() string {
	good, err := files.Read(s.FS, s.Layout.GoodOverride, ConfigLimit)
	if files.IgnoreMissing(err) != nil {
		return ""
	}
	return s.digestOfOverride(good)
}

// AdoptOverride takes the override that a node has been running with as good,
// the first time that the node is seen.
func (s *Steps) AdoptOverride() {
	if seen, err := files.Exists(s.FS, s.Layout.GoodOverride); !seen && err == nil {
		var wanted []byte
		switch last := s.last(); {
		case !s.Past.PastFirstBoot():
		case last.served:
			wanted = last.override
		default:
			wanted, _ = s.wantedOverride() // k3s cannot have run with an unusable one
		}
		if digest(wanted) == s.Memory().Override.Rejected {
			wanted = nil
		}
		s.tolerate("a copy of the override", files.Write(s.FS, s.Layout.GoodOverride, wanted, 0o600))
		if s.Memory().KeptOverride != "" {
			s.tolerate("forgetting the lost copy", s.Amend(func(m actions.Memory) actions.Memory { m.KeptOverride = ""; return m }))
		}
	}
}

// StageOverride implements [actions.Overrider]. If the file has changed again
// meanwhile, the trial runs on the good one, and another follows.
func (s *Steps) StageOverride(ctx context.Context) error {
	s.BackUpBefore(ctx, "a change of k3s's configuration")
	if wanted, err := s.wantedOverride(); err == nil && digest(wanted) == s.Memory().Override.Trying {
		return files.Write(s.FS, s.Layout.TrialOverride, wanted, 0o600)
	}
	return files.Remove(s.FS, s.Layout.TrialOverride)
}

// KeepOverride implements [actions.Overrider].
func (s *Steps) KeepOverride(context.Context) error {
	if trial, err := files.Read(s.FS, s.Layout.TrialOverride, ConfigLimit); err == nil && digest(trial) != s.Memory().Override.Trying {
		return files.Remove(s.FS, s.Layout.TrialOverride) // it is damaged, so the trial ran on the good one, and another follows
	}
	if err := files.IgnoreMissing(files.Rename(s.FS, s.Layout.TrialOverride, s.Layout.GoodOverride)); err != nil {
		return err
	}
	kept, err := files.Read(s.FS, s.Layout.GoodOverride, ConfigLimit)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	return s.Amend(func(m actions.Memory) actions.Memory { m.KeptOverride = digest(kept); return m })
}

// isKeptOverride is the [wholeness] of the copy of the last override that worked. Half of one may still parse.
func (s *Steps) isKeptOverride(content []byte) bool {
	m := s.Memory()
	return isConfig(content) && (m.KeptOverride == "" || digest(content) == m.KeptOverride || digest(content) == m.Override.Trying)
}

// RevertOverride implements [actions.Overrider].
func (s *Steps) RevertOverride(context.Context) error {
	s.noteWhy(func(m *actions.Memory) *actions.Trial { return &m.Override })
	s.tolerate("removing the rejected override's copy", files.Remove(s.FS, s.Layout.TrialOverride))
	return nil
}
