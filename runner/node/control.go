package node

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/control"
)

const (
	// LockFile is locked by a node's one runner, for as long as it runs.
	LockFile = actions.RunDir + "/lock"
	// Socket is where noderunner's commands look for that runner.
	Socket = actions.RunDir + "/control.sock"
)

// The commands of the control socket. Each is answered with the [Status].
const (
	AskStatus control.Command = "status"
	AskRetry  control.Command = "retry"
	AskPause  control.Command = "pause"
	AskResume control.Command = "resume"
)

// Serve answers on [Socket] until ctx ends. The caller must hold [LockFile]. A
// node without its socket is still a working node, so a failure is only logged.
func (n *Node) Serve(ctx context.Context) {
	listener, err := control.Listen(Socket)
	if err == nil {
		err = control.Serve(ctx, listener, n.Answer)
	}
	if err != nil {
		n.log.Error("no control socket", zap.Error(err))
	}
}

// Answer carries out one command of the control socket.
func (n *Node) Answer(c control.Command) (status Status, err error) {
	switch c {
	case AskStatus:
	case AskRetry:
		err = n.Retry()
	case AskPause:
		err = n.Pause()
	case AskResume:
		err = n.Resume()
	default:
		err = fmt.Errorf("unknown command %q", c)
	}
	return n.Status(), err
}
