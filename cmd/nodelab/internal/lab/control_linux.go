package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
)

type verb string

const (
	verbBoot        verb = "boot"
	verbCut         verb = "cut"
	verbFind        verb = "find"
	verbReleasesOn  verb = "releases-on"
	verbReleasesOff verb = "releases-off"
)

// request and reply are the one exchange on a connection to the supervisor.
type request struct {
	Verb verb
	Node string
	BootOptions
}

type reply struct {
	// PID is the init of the node that verbFind asked for.
	PID   int
	Error string
}

// BootOptions replace what the lab was brought up with, where they are not empty.
type BootOptions struct {
	// Entrypoint holds until the node is next powered off.
	Entrypoint string
	// Overlay holds for all later boots of the node, as an update of EVE does.
	Overlay string
}

// Boot powers a node on.
func (l Lab) Boot(node string, opts BootOptions) (err error) {
	if opts.Overlay, err = findOverlay(opts.Overlay); err != nil {
		return err
	}
	_, err = l.call(request{Verb: verbBoot, Node: node, BootOptions: opts})
	return err
}

// Cut powers a node off, losing what it has not synced.
func (l Lab) Cut(node string) error {
	_, err := l.call(request{Verb: verbCut, Node: node})
	return err
}

// SwitchReleases turns the release server on or off.
func (l Lab) SwitchReleases(on bool) error {
	req := request{Verb: verbReleasesOff}
	if on {
		req.Verb = verbReleasesOn
	}
	_, err := l.call(req)
	return err
}

func (l Lab) call(req request) (reply, error) {
	var rep reply
	if _, err := l.load(); err != nil {
		return rep, err
	}
	conn, err := atSocket(l, net.Dial)
	if err == nil {
		defer conn.Close()
		err = errors.Join(json.NewEncoder(conn).Encode(req), json.NewDecoder(conn).Decode(&rep))
	}
	if err != nil {
		return rep, fmt.Errorf("the lab in %s does not answer; `nodelab down` removes it: %w", l.Dir, err)
	}
	if rep.Error != "" {
		return rep, errors.New(rep.Error)
	}
	return rep, nil
}

// atSocket names the control socket through a descriptor, because a socket's
// path may have only 107 bytes and the lab's directory may be anywhere.
func atSocket[T any](l Lab, open func(network, address string) (T, error)) (socket T, err error) {
	dir, err := os.Open(l.state())
	if err != nil {
		return socket, err
	}
	defer dir.Close()
	return open("unix", fmt.Sprintf("/proc/self/fd/%d/control.sock", dir.Fd()))
}
