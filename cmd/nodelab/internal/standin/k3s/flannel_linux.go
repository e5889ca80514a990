package k3s

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

const (
	subnetFile = "/run/flannel/subnet.env"
	// flannelDir holds, for each pod, what the bridge plugin was told about it.
	flannelDir = "/var/lib/cni/flannel"
)

// runFlannelPlugin is the CNI plugin "flannel". It hands the node's range to the
// bridge plugin, whose host-local keeps its leases in /var/lib/cni/networks. Like
// that one, it syncs nothing.
func runFlannelPlugin() error {
	record := filepath.Join(flannelDir, os.Getenv("CNI_CONTAINERID"))
	switch command := os.Getenv("CNI_COMMAND"); command {
	case "ADD":
		settings, err := bridgeSettings()
		if err != nil {
			return err
		}
		if err := write(record, settings); err != nil {
			return err
		}
		return runBridge(settings)
	case "DEL":
		// With the record lost or damaged, the pod's lease is never given back.
		settings, err := os.ReadFile(record)
		if err != nil || !json.Valid(settings) {
			return ignoreMissing(err)
		}
		if err := runBridge(settings); err != nil {
			return err
		}
		return os.Remove(record)
	case "VERSION":
		return runBridge([]byte("{}"))
	default:
		return fmt.Errorf("the stand-in has no CNI_COMMAND %q", command)
	}
}

func bridgeSettings() ([]byte, error) {
	variables, err := os.ReadFile(subnetFile)
	if err != nil {
		return nil, fmt.Errorf("loadFlannelSubnetEnv failed: %w", err)
	}
	subnet := regexp.MustCompile(`(?m)^FLANNEL_SUBNET=(.+)$`).FindSubmatch(variables)
	if subnet == nil {
		return nil, errors.New(subnetFile + " is missing FLANNEL_SUBNET")
	}
	return fmt.Appendf(nil, `{"name":"cbr0","cniVersion":"0.4.0","type":"bridge","mtu":%d,"isDefaultGateway":true,"forceAddress":true,"hairpinMode":true,`+
		`"ipam":{"type":"host-local","subnet":%q}}`, podMTU, subnet[1]), nil
}

func runBridge(settings []byte) error {
	cmd := exec.Command(ToolsDir + "/cni/bridge")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(settings), os.Stdout, os.Stderr
	return cmd.Run()
}
