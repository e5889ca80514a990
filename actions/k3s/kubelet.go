package k3s

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"path"
	"strings"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	kubeletDir = "/var/lib/kubelet"
	// CPUManagerState is the checkpoint of the kubelet's CPU policy.
	CPUManagerState = kubeletDir + "/cpu_manager_state"
)

// damagedKubeletFiles lists the checkpoints, certificates and keys that cannot be parsed. The
// kubelet replaces none of those, and makes any missing one again.
func (s *Steps) damagedKubeletFiles() (damaged []string, err error) {
	for _, dir := range []string{kubeletDir, kubeletDir + "/device-plugins", kubeletDir + "/pki"} {
		names, listErr := files.List(s.FS, dir)
		err = errors.Join(err, listErr)
		for _, name := range names {
			whole := json.Valid
			switch ext := path.Ext(name); {
			case ext == ".crt", ext == ".key", ext == ".pem":
				whole = func(content []byte) bool { block, _ := pem.Decode(content); return block != nil }
			case !strings.HasSuffix(name, "_state") && !strings.HasSuffix(name, "_checkpoint"):
				continue
			}
			content, readErr := files.Read(s.FS, name, 16<<20)
			if err = errors.Join(err, files.IgnoreMissing(readErr)); readErr == nil && !whole(content) || errors.Is(readErr, syscall.ELOOP) {
				damaged = append(damaged, name)
			}
		}
	}
	return damaged, err
}

func (s *Steps) checkKubelet(context.Context) error {
	damaged, err := s.damagedKubeletFiles()
	if len(damaged) > 0 {
		return actions.Damage{Path: damaged[0], Why: "it cannot be parsed"}
	}
	return err
}

// ResetKubelet implements [actions.RuntimeHealer].
func (s *Steps) ResetKubelet(ctx context.Context) error {
	damaged, err := s.damagedKubeletFiles()
	if len(damaged) == 0 {
		return err
	}
	entry := actions.Aside{Kind: actions.AsideRepair, About: "damaged files of the kubelet", Damaged: true}
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Move: damaged})
}
