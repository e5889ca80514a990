// Package pillar reads what pillar, EVE's agent, publishes, and calls its programs.
package pillar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// The topics that wake no chore. The others are named in package actions.
const (
	NodeInfoTopic      = "/persist/status/zedagent/EdgeNodeInfo/global.json"
	LaterNodeInfoTopic = "/run/zedagent/EdgeNodeInfo/global.json"
	UpdateStatusTopic  = "/persist/status/zedagent/KubeClusterUpdateStatus/global.json"
)

const topicLimit = 1 << 20

var (
	uuidShape    = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)
	nodeName     = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	versionShape = regexp.MustCompile(`^v1\.\d{1,3}\.\d{1,4}(-[0-9A-Za-z.]{1,32})?\+k3s\d{1,3}$`)
)

// InputError says that a file exists and cannot be used. It quotes no secret.
type InputError struct{ actions.Problem }

func (e *InputError) Error() string { return e.Path + ": " + e.Message }

// Unusable returns an [*InputError].
func Unusable(path, format string, args ...any) error {
	return Remediable("", path, format, args...)
}

// Remediable is [Unusable] for a flaw whose remedy is known.
func Remediable(remedy actions.Remedy, path, format string, args ...any) error {
	return remedy.Errorf("%w", &InputError{actions.Problem{Path: path, Message: fmt.Sprintf(format, args...), Remedy: remedy}})
}

// NoDeviceName is the remedy for a device that has no name fit for a Node.
const NoDeviceName actions.Remedy = `No device name: check that the device is onboarded and reaches its controller, ` +
	`and that its name has only letters, digits, "-", "_" and ".".`

// ReadJSON decodes a file that holds one object. Its error is [fs.ErrNotExist]
// or an [*InputError].
func ReadJSON[T any](fsys actions.FS, path string) (T, error) {
	var value T
	content, err := files.Read(fsys, path, topicLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return value, err
	} else if err != nil {
		return value, Remediable(actions.RemedyOf(err), path, "cannot be read: %s", strings.TrimPrefix(err.Error(), path+": "))
	}
	content = bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\uFEFF")))
	if err := Flaw(path, content); err != nil {
		return value, err
	} else if len(content) == 0 {
		return value, Unusable(path, "is empty")
	} else if content[0] != '{' {
		return value, Unusable(path, "is not a JSON object in UTF-8")
	}
	if err := json.Unmarshal(content, &value); err != nil {
		return value, Unusable(path, "is not valid: %v", err)
	}
	return value, nil
}

// IsUUID reports whether text has the shape of a UUID.
func IsUUID(text string) bool { return uuidShape.MatchString(text) }

// IsK3sVersion reports whether text is a release's tag, such as v1.34.2+k3s1.
func IsK3sVersion(text string) bool { return versionShape.MatchString(text) }

// DeviceName returns the name that the controller has given the device, and the
// Kubernetes node name that pillar derives from it.
func DeviceName(fsys actions.FS) (device, node string, err error) {
	path := NodeInfoTopic
	if files.Present(fsys, LaterNodeInfoTopic) {
		path = LaterNodeInfoTopic
	}
	info, err := ReadJSON[struct{ DeviceName string }](fsys, path)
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
		return "", "", Remediable(NoDeviceName, path, "the device name %.80q makes no valid Kubernetes node name", info.DeviceName)
	}
	return info.DeviceName, node, nil
}

// K3sVersion returns the controller's k3s.version, or "" if it is cleared. Its
// error is [fs.ErrNotExist] or an [*InputError].
func K3sVersion(fsys actions.FS) (string, error) {
	config, err := ReadJSON[struct{ K3sVersion string }](fsys, actions.K3sVersionTopic)
	if err != nil {
		return "", err
	}
	if v := config.K3sVersion; v != "" && !IsK3sVersion(v) {
		return "", Unusable(actions.K3sVersionTopic, "K3sVersion %.80q is not like v1.34.2+k3s1", v)
	}
	return config.K3sVersion, nil
}
