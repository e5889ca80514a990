package linux

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// CheckAdoption says why the runner could not run a k3s that has these arguments, or is nil.
func (n *Node) CheckAdoption(arguments []byte) error {
	given, err := n.OperatorsSettings(arguments)
	if err == nil && files.Present(n.FS, k3s.EtcdWAL) && given["node-ip"] == "" && needsNodeIP(func(key string) string { return given[key] }) {
		return fmt.Errorf("set %w", errNeedsNodeIP)
	}
	return err
}

// CheckReturn says why k3s would no longer work with the arguments that it once had, or is nil.
func (n *Node) CheckReturn(arguments []byte) error {
	given, err := n.OperatorsSettings(arguments)
	seen, _ := n.Observe()
	old, now := k3s.Token(given["token"]), cmp.Or(k3s.WrittenToken(n.FS), n.way().Token)
	switch m := n.Memory(); {
	case err != nil:
		return err
	case seen.Override != "" && seen.Override == m.Override.Rejected:
		return errors.New("k3s did not work with what its configuration now says; undo that edit")
	case given["server"] != "" && m.Stage == actions.StageStandalone:
		return errors.New("it names a server, and the node has left that cluster; remove that")
	case old != "" && now != "" && !old.Matches(now):
		return errors.New("it has an earlier token; give it the present one")
	}
	return nil
}

// ForgetNotes removes all that the runner has noted of k3s, but for backups and what is set aside.
func (n *Node) ForgetNotes(context.Context) error {
	return files.IgnoreMissing(files.Empty(n.FS, ownDir, n.Aside.Dir, n.Layout.PastSecrets))
}
