// Package systemd makes the runner a service of a Linux host, in the place of any k3s that
// get.k3s.io has installed there, and takes it away again.
package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/linux"
)

const (
	// Program is where the runner is installed.
	Program = "/usr/local/bin/noderunner"

	unitDir  = "/etc/systemd/system"
	unitName = "noderunner.service"
	unitFile = unitDir + "/" + unitName
	// unitLink is what "systemctl enable" would make.
	unitLink = unitDir + "/multi-user.target.wants/" + unitName
	// environmentFile holds k3s's variables, such as those of a proxy.
	environmentFile = "/etc/nodefsm/k3s.env"
)

// unit is the runner's. Status 75 asks for a successor, which then reads the configuration again.
const unit = `[Unit]
Description=k3s, looked after by noderunner
Wants=network-online.target
After=network-online.target
RequiresMountsFor=` + k3s.DataDir + ` /var/lib/kubelet ` + linux.StoreDir + `
StartLimitIntervalSec=0

[Service]
Type=notify
WatchdogSec=60
ExecStart=` + Program + ` run --profile linux
EnvironmentFile=-` + environmentFile + `
Restart=always
RestartSec=1
SuccessExitStatus=75
# k3s and the pods outlive the runner, and the next one adopts them.
KillMode=process
Delegate=yes
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=1048576
LimitNPROC=infinity

[Install]
WantedBy=multi-user.target
`

// Service installs and removes the runner. Its methods change nothing, and return the tasks
// that would. Each task can be done again, and a power cut between any two leaves a host on
// which either the runner or k3s's own unit starts, and never both.
type Service struct {
	*linux.Node
	// Resting says that the stored state is that of a node at rest.
	Resting bool
}

// Install returns the tasks that install the program at self.
func (s Service) Install(ctx context.Context, self string) ([]actions.Task, error) {
	if !files.Present(s.FS, "/run/systemd/system") {
		return nil, errors.New(`this host does not run systemd; have its init start "noderunner run --profile linux"`)
	}
	former, err := s.former(ctx)
	if err != nil {
		return nil, err
	}
	tasks := []actions.Task{{What: "Copy this program to " + Program + ".", Do: func(ctx context.Context) error { return s.copyProgram(ctx, self) }}}
	if !files.Present(s.FS, actions.SettingsFile) {
		tasks = append(tasks, s.write("Write %s, which asks for no change.", actions.SettingsFile, "profile: linux\n", 0o644))
	}
	if former.name != "" && !files.Present(s.FS, unitFile) {
		arguments, environment, err := former.settings(s.Node)
		if err := cmp.Or(err, s.CheckAdoption(arguments)); err != nil {
			return nil, fmt.Errorf("cannot take over %s: %w", former.name, err)
		}
		tasks = append(tasks,
			s.write("Write the arguments of "+former.name+" to %s.", s.Layout.Override, string(arguments), 0o600),
			s.write("Write its environment to %s.", environmentFile, environment, 0o600))
	}
	if former.name != "" {
		tasks = append(tasks, s.write("Keep "+former.name+" from starting beside the runner, by %s.", former.fence(), "[Unit]\nConditionPathExists=!"+unitFile+"\n", 0o644))
	}
	tasks = append(tasks,
		actions.Task{What: "Enable " + unitName + ".", Do: func(context.Context) error { return files.Link(s.FS, unitFile, unitLink) }},
		s.write("Write %s.", unitFile, unit, 0o644), s.reload())
	if former.name != "" {
		tasks = append(tasks, s.systemctl("Stop "+former.name+". Its pods run on.", "stop", former.name))
	}
	return append(tasks, s.systemctl("Start "+unitName+".", "restart", unitName)), nil
}

// Uninstall returns the tasks that remove the runner. With purge, k3s and all its data go too.
func (s Service) Uninstall(ctx context.Context, purge bool) (tasks []actions.Task, err error) {
	former, err := s.former(ctx)
	if err != nil {
		return nil, err
	}
	fenced := former.name != "" && files.Present(s.FS, former.fence())
	if former.name != "" && !fenced && !purge && !files.Present(s.FS, unitFile) { // k3s and its pods are that unit's
		return []actions.Task{s.remove(Program)}, nil
	}
	handsBack := fenced && !purge && former.isAgent() == (s.Found().Stage == actions.StageAgent)
	if handsBack && files.Present(s.FS, record) {
		arguments, _, err := former.settings(s.Node)
		if !s.Resting {
			err = errors.New(`the node is in the middle of a change; "noderunner status" says more`)
		}
		if err := cmp.Or(err, s.CheckReturn(arguments)); err != nil {
			return nil, fmt.Errorf("cannot hand k3s back to %s: %w", former.name, err)
		}
	}
	if files.Present(s.FS, unitFile) {
		tasks = append(tasks, s.systemctl("Stop "+unitName+".", "stop", unitName))
	}
	tasks = append(tasks, actions.Task{What: "Stop k3s.", Do: s.StopK3s})
	switch {
	case handsBack: // none of this would know what that unit does from now on
		tasks = append(tasks, s.remove(record), actions.Task{What: "Remove the runner's notes. Its backups stay.", Do: s.ForgetNotes})
	case former.name != "" && (fenced || purge):
		tasks = append(tasks, s.systemctl("Disable "+former.name+", which does not fit the node any more.", "disable", "--now", former.name))
		fallthrough
	default:
		tasks = append(tasks, actions.Task{What: "End every pod.", Do: s.EndPods})
	}
	tasks = append(tasks, s.remove(unitFile, unitLink), s.reload())
	if handsBack {
		tasks = append(tasks, s.systemctl("Start "+former.name+". The pods run on.", "start", former.name))
	}
	if fenced {
		tasks = append(tasks, s.remove(former.fence()), s.reload())
	}
	if purge {
		tasks = append(tasks, s.purge())
	}
	return append(tasks, s.remove(Program)), nil
}

const record = linux.RecordFile

// purge deletes nothing through a mount, behind which may be a volume's own storage.
func (s Service) purge() actions.Task {
	dirs := []string{k3s.DataDir, path.Dir(s.Layout.ReleaseDir), "/var/lib/kubelet", linux.StoreDir, path.Dir(s.Layout.Log), "/etc/rancher/node", path.Dir(actions.SettingsFile)}
	below := func() (mounts []string, err error) {
		for _, dir := range dirs {
			within, failure := files.MountsIn(s.FS, dir)
			mounts, err = append(mounts, slices.DeleteFunc(within, func(mount string) bool { return mount == dir })...), cmp.Or(err, failure)
		}
		slices.Sort(mounts)
		return mounts, err
	}
	return actions.Task{
		What: "Delete k3s, and all in " + strings.Join(dirs, ", ") + ": objects, keys, backups and local volumes.",
		Do: func(ctx context.Context) error {
			mounts, _ := below() // the second look decides
			for _, mount := range slices.Backward(mounts) {
				_, _ = s.Launcher.Run(ctx, actions.Command{Path: "umount", Args: []string{mount}})
			}
			if mounts, err := below(); err != nil || len(mounts) > 0 {
				return cmp.Or(err, fmt.Errorf("nothing is deleted, since these are still mounted: %s", strings.Join(mounts, ", ")))
			}
			for _, dir := range dirs {
				if err := files.IgnoreMissing(files.Empty(s.FS, dir)); err != nil {
					return err
				}
				_ = s.FS.Remove(dir) // it may be a disk of its own
			}
			doomed := []string{actions.KubeconfigFile, linux.LogFile, s.Layout.Binary}
			for _, alias := range k3s.Aliases() {
				name := path.Join(path.Dir(s.Layout.Binary), alias)
				if target, _ := s.FS.Readlink(name); path.Base(target) == "k3s" {
					doomed = append(doomed, name)
				}
			}
			return files.Remove(s.FS, doomed...)
		},
	}
}

// copyProgram replaces one that may be running, in one step.
func (s Service) copyProgram(ctx context.Context, self string) error {
	if self == Program {
		return nil
	}
	content, err := s.FS.Open(self)
	if err != nil {
		return err
	}
	defer content.Close()
	return files.WriteFunc(s.FS, Program, 0o755, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return cmp.Or(err, context.Cause(ctx))
	})
}

// write's sentence has a gap for the name.
func (s Service) write(sentence, name, text string, mode fs.FileMode) actions.Task {
	return actions.Task{What: fmt.Sprintf(sentence, name), Do: func(context.Context) error { return files.Update(s.FS, name, []byte(text), mode) }}
}

func (s Service) remove(names ...string) actions.Task {
	return actions.Task{What: "Remove " + strings.Join(names, " and ") + ".", Do: func(context.Context) error { return files.Remove(s.FS, names...) }}
}

func (s Service) reload() actions.Task {
	return s.systemctl("Have systemd read its units again.", "daemon-reload")
}

func (s Service) systemctl(sentence string, args ...string) actions.Task {
	return actions.Task{What: sentence, Do: func(ctx context.Context) error {
		_, err := s.Launcher.Run(ctx, actions.Command{Path: "systemctl", Args: args})
		return err
	}}
}
