package k3s

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	proxyNote = "/run/mgmtproxy-containerd-env"
	// suspectAfter is how many starts of containerd must fail for it to be unpacked afresh.
	suspectAfter = 3
)

// Containerd declares the runtime that k3s and pillar share.
func (s *Steps) Containerd() actions.Program {
	// Prepare and Health never overlap.
	var env []string // of the last start
	var vain int     // starts since it last answered
	return actions.Program{
		Name: "containerd",
		Hold: func() string { return s.Breakpoint("containerd") },
		Prepare: func(ctx context.Context) (actions.Command, error) {
			env = s.ProxyEnv()
			command := actions.Command{
				Path: containerdBinary, Args: []string{"--config", "/etc/containerd/config-k3s.toml"},
				Env: env, Log: device.LogDir + "/containerd-user.log",
			}
			vain++
			if err := s.ensureBundle(ctx, vain == suspectAfter+1); err != nil {
				return command, err
			}
			return command, errors.Join(s.linkPrograms(), s.noteBundle(""), files.MakeDir(s.FS, path.Dir(device.ContainerdSocket)))
		},
		Health: func(ctx context.Context) error {
			err := s.Network.Accepts(ctx, device.ContainerdSocket)
			if err == nil {
				vain = 0
			}
			if err == nil && env != nil {
				note := fmt.Sprintf("pid=%d\nstarted=%s\n%s\n", s.Launcher.Daemon("containerd").Process().PID,
					s.Clock.Now().UTC().Format(time.RFC3339), strings.Join(env, "\n"))
				s.Tolerate("a note of containerd's proxy", files.Write(s.FS, proxyNote, []byte(note), 0o644))
				env = nil
			}
			return err
		},
	}
}

// DHCP declares the daemon of the CNI plugin.
func (s *Steps) DHCP() actions.Program {
	return actions.Program{
		Name: "dhcp", Grace: time.Second,
		Prepare: func(context.Context) (actions.Command, error) {
			command := actions.Command{Path: device.OptCNIDir + "/dhcp", Args: []string{"daemon"}}
			return command, errors.Join(s.copyCNI(device.OptCNIDir), files.Remove(s.FS, "/run/cni/dhcp.sock"))
		},
	}
}
