package pillar

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"
)

// ProgramDir is where the kube container sees pillar's programs.
const ProgramDir = "/hostfs/containers/services/pillar/rootfs/opt/zededa/bin"

// pollInterval is how soon a node notices a change at the controller.
const pollInterval = 100 * time.Millisecond

// Onboard writes what EVE has in place before the kube container starts. A
// non-empty k3sVersion is the controller's k3s.version setting. Topics that
// survive from an earlier boot are kept.
func Onboard(device Device, edition Edition, k3sVersion string) error {
	errs := []error{
		os.MkdirAll("/persist/vault/volumes", 0o755),
		replace("/run/eve.persist_type", []byte("ext4\n")),
		replace("/run/eve-release", []byte("0.0.0-nodelab\n")),
	}
	if edition.Proxy {
		errs = append(errs, replace(ProxyProgram, nil)) // the agent plays its part
	}
	if topic := edition.nodeInfoTopic(); absent(topic) {
		errs = append(errs, publish(topic, nodeInfo{DeviceName: device.Name, DeviceID: device.UUID, ProjectName: "lab", ProjectID: zeroUUID}))
	}
	if k3sVersion != "" && absent(kubeConfigTopic) {
		errs = append(errs, publish(kubeConfigTopic, kubeConfig{k3sVersion}))
	}
	return errors.Join(errs...)
}

// Vaultmgr is the vaultmgr program: it returns once the vault is unsealed.
func Vaultmgr(device Device, args []string) error {
	if !slices.Equal(args, []string{"waitUnsealed"}) {
		return errors.New("usage: vaultmgr waitUnsealed")
	}
	for tick := time.Tick(pollInterval); !absent(Controller(ControllerDir).sealFile(device.Name)); {
		<-tick
	}
	return nil
}

// Zedkube is the zedkube program: it publishes the progress of an update.
func Zedkube(args []string) error {
	status, err := parseUpdateStatus(args, time.Now())
	if err != nil {
		return err
	}
	return publish(updateStatusTopic, status)
}

func parseUpdateStatus(args []string, now time.Time) (updateStatus, error) {
	if len(args) < 5 || len(args) > 6 || args[0] != "pubKubeClusterUpdateStatus" {
		return updateStatus{}, errors.New("usage: zedkube pubKubeClusterUpdateStatus NODE COMPONENT STATUS VERSION [ERROR]")
	}
	status := updateStatus{
		CurrentNode: args[1],
		Component:   1 + slices.Index([]string{"containerd", "k3s", "multus", "kubevirt", "cdi", "longhorn"}, args[2]),
		Status:      1 + slices.Index([]string{"download", "download_failed", "in_progress", "failed", "completed"}, args[3]),
	}
	var err error
	if status.DestinationKubeUpdateVersion, err = strconv.Atoi(args[4]); err != nil {
		return status, fmt.Errorf("version: %w", err)
	}
	if status.Component == 0 || status.Status == 0 {
		return status, fmt.Errorf("unknown component or status: %q, %q", args[2], args[3])
	}
	if len(args) == 6 && args[5] != "" {
		const severityError = 3
		status.errorAndTime = errorAndTime{Error: args[5], ErrorTime: now.UTC(), ErrorSeverity: severityError}
	}
	return status, nil
}

func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
