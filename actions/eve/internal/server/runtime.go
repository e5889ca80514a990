package server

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
	// proxyEnvFile holds the variables of the last start, if that was with the
	// proxy. proxyNote shows them to operators, as EVE does.
	proxyEnvFile = actions.RunDir + "/containerd-env"
	proxyNote    = "/run/mgmtproxy-containerd-env"
	// suspectAfter is how many starts of containerd must fail for it to be unpacked afresh.
	suspectAfter = 3
)

// Containerd declares the runtime that k3s and pillar share.
func (s *Steps) Containerd() actions.Program {
	// Prepare and Health never overlap.
	var vain int // starts since it last answered
	p := s.K3s.Containerd(func(ctx context.Context) (actions.Command, error) {
		command := actions.Command{
			Path: actions.K3sBundleBin + "/containerd", Args: []string{"--config", "/etc/containerd/config-k3s.toml"},
			Log: device.LogDir + "/containerd-user.log",
		}
		vain++
		if err := s.K3s.EnsureBundle(ctx, vain == suspectAfter+1); err != nil {
			return command, err
		}
		command.Env = s.ProxyEnv()
		return command, errors.Join(s.keepProxyEnv(command.Env), s.linkPrograms(), s.K3s.PinBundle(), files.MakeDir(s.FS, path.Dir(device.ContainerdSocket)))
	})
	health := p.Health
	p.Health = func(ctx context.Context) error {
		err := health(ctx)
		if err == nil {
			vain = 0
			s.Tolerate("a note of containerd's proxy", s.noteProxy())
		}
		return err
	}
	p.Hold, p.Stale = func() error { return s.Breakpoint("containerd") }, s.proxyChanged
	return p
}

// proxyChanged reports whether containerd pulls by another way than it should.
// Pods outlive its restart.
func (s *Steps) proxyChanged() bool {
	if files.Present(s.FS, proxyEnvFile) {
		return s.Has(device.ProxyOffFlag)
	}
	return s.Since(device.June) && !s.Has(device.ProxyOffFlag)
}

func (s *Steps) keepProxyEnv(env []string) error {
	if env == nil {
		return files.Remove(s.FS, proxyNote, proxyEnvFile)
	}
	return errors.Join(files.Remove(s.FS, proxyNote), files.Update(s.FS, proxyEnvFile, []byte(strings.Join(env, "\n")), 0o644))
}

func (s *Steps) noteProxy() error {
	env := s.Text(proxyEnvFile)
	if env == "" || files.Present(s.FS, proxyNote) {
		return nil
	}
	pid, now := s.Launcher.Daemon("containerd").Process().PID, s.Clock.Now().UTC().Format(time.RFC3339)
	return files.Write(s.FS, proxyNote, fmt.Appendf(nil, "pid=%d\nstarted=%s\n%s\n", pid, now, env), 0o644)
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
