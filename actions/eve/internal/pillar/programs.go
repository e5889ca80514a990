package pillar

import (
	"slices"
	"strconv"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// Root is pillar's file system, as the kube container sees it.
const Root = "/hostfs/containers/services/pillar/rootfs"

// Each of pillar's agents has a link of its name in programDir.
const (
	programDir = Root + "/opt/zededa/bin/"
	// ProxyProgram is the management proxy, which pillar starts by itself.
	ProxyProgram = programDir + "mgmtproxy"
)

func command(program string, args ...string) actions.Command {
	return actions.Command{Path: programDir + program, Args: args, Env: []string{"LD_LIBRARY_PATH=" + Root + "/usr/lib/"}}
}

// WaitUnsealed returns the command that succeeds once the vault is usable.
func WaitUnsealed() actions.Command { return command("vaultmgr", "waitUnsealed") }

// Component is something that is updated, by zedkube's name for it.
type Component string

// The components.
const (
	K3s      Component = "k3s"
	Multus   Component = "multus"
	KubeVirt Component = "kubevirt"
	CDI      Component = "cdi"
	Longhorn Component = "longhorn"
)

// Progress is how far an update is, by zedkube's name for it.
type Progress string

// The steps of an update.
const (
	Downloading    Progress = "download"
	DownloadFailed Progress = "download_failed"
	InProgress     Progress = "in_progress"
	Failed         Progress = "failed"
	Completed      Progress = "completed"
)

// UpdateStatus is what the controller is told of an update. It shows the device
// as updating unless that is Longhorn and Completed.
type UpdateStatus struct {
	Component Component
	Progress  Progress
	// Generation is as in [actions.Versions.Components].
	Generation int
	Error      string
}

// Publish returns the command that reports the status.
func (s UpdateStatus) Publish(deviceName string) actions.Command {
	return command("zedkube", "pubKubeClusterUpdateStatus", deviceName, string(s.Component), string(s.Progress), strconv.Itoa(s.Generation), s.Error)
}

type updateTopic struct {
	Component, Status, DestinationKubeUpdateVersion int
	Error                                           string
}

// ReadUpdateStatus returns the last status that was published.
func ReadUpdateStatus(fsys actions.FS) (UpdateStatus, error) {
	topic, err := input.ReadJSON[updateTopic](fsys, UpdateStatusTopic)
	return UpdateStatus{
		Component:  numbered(topic.Component, "containerd", K3s, Multus, KubeVirt, CDI, Longhorn),
		Progress:   numbered(topic.Status, Downloading, DownloadFailed, InProgress, Failed, Completed),
		Generation: topic.DestinationKubeUpdateVersion, Error: topic.Error,
	}, err
}

// numbered returns the nth name, counting from one, or "".
func numbered[T ~string](n int, names ...T) T {
	if n < 0 || n > len(names) {
		return ""
	}
	return slices.Insert(names, 0, "")[n]
}
