// Package pillar reads what pillar, EVE's agent, publishes, and calls its programs.
package pillar

import (
	"regexp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// The topics that wake no chore. The others are named in package actions.
const (
	NodeInfoTopic      = "/persist/status/zedagent/EdgeNodeInfo/global.json"
	LaterNodeInfoTopic = "/run/zedagent/EdgeNodeInfo/global.json"
	UpdateStatusTopic  = "/persist/status/zedagent/KubeClusterUpdateStatus/global.json"
	NodeAgentTopic     = "/run/nodeagent/NodeAgentStatus/nodeagent.json"
)

var (
	uuidShape = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)
	nodeName  = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
)

// NoDeviceName is the remedy for a device that has no name fit for a Node.
const NoDeviceName actions.Remedy = `No device name: check that the device is onboarded and reaches its controller, ` +
	`and that its name has only letters, digits, "-", "_" and ".".`

// IsUUID reports whether text has the shape of a UUID.
func IsUUID(text string) bool { return uuidShape.MatchString(text) }

// DeviceName returns the name that the controller has given the device, and the
// Kubernetes node name that pillar derives from it.
func DeviceName(fsys actions.FS) (device, node string, err error) {
	path := NodeInfoTopic
	if files.Present(fsys, LaterNodeInfoTopic) {
		path = LaterNodeInfoTopic
	}
	info, err := input.ReadJSON[struct{ DeviceName string }](fsys, path)
	if err != nil {
		return "", "", err
	}
	node = strings.Map(func(r rune) rune {
		switch {
		case r == '_':
			return '-'
		case 'A' <= r && r <= 'Z':
			return r - 'A' + 'a'
		}
		return r
	}, info.DeviceName)
	if len(node) > 253 || !nodeName.MatchString(node) {
		return "", "", input.Remediable(NoDeviceName, path, "the device name %.80q makes no valid Kubernetes node name", info.DeviceName)
	}
	return info.DeviceName, node, nil
}

// NodeAgent is the part of [NodeAgentTopic] that is read.
type NodeAgent struct {
	// UpdateInprogress says that EVE is testing a new image of itself, and may yet go back to the old one.
	UpdateInprogress bool
}

// ReadNodeAgent returns the zero value if nodeagent has published nothing usable.
func ReadNodeAgent(fsys actions.FS) NodeAgent {
	status, _ := input.ReadJSON[NodeAgent](fsys, NodeAgentTopic)
	return status
}

// K3sVersion returns the controller's k3s.version, or "" if it is cleared. Its
// error is [fs.ErrNotExist] or an [*input.Error].
func K3sVersion(fsys actions.FS) (actions.K3sVersion, error) {
	config, err := input.ReadJSON[struct{ K3sVersion actions.K3sVersion }](fsys, actions.K3sVersionTopic)
	if err != nil {
		return "", err
	}
	if v := config.K3sVersion; v != "" && !v.Valid() {
		return "", input.Unusable(actions.K3sVersionTopic, "K3sVersion %.80q is not like v1.34.2+k3s1", v)
	}
	return config.K3sVersion, nil
}
