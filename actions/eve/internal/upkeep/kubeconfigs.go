package upkeep

import (
	"bytes"
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// CopyKubeconfigs implements [actions.NodeChores].
func (s Steps) CopyKubeconfigs(context.Context) error {
	return errors.Join(
		s.copyKubeconfig(actions.KubeconfigFile, device.KubeconfigCopy),
		s.copyKubeconfig(actions.DebugKubeconfigFile, device.DebugKubeconfigCopy))
}

// copyKubeconfig passes over one that k3s is still writing, which it does in place.
func (s Steps) copyKubeconfig(source, target string) error {
	content, err := files.Read(s.FS, source, 1<<20)
	if err != nil || !bytes.Contains(content, []byte("client-key-data")) {
		return files.IgnoreMissing(err)
	}
	return files.Update(s.FS, target, content, 0o644)
}
