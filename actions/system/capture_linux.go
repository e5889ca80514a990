package system

import (
	"bytes"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// capture keeps the end of what a program writes to a pipe. Unlike the pipes of
// os/exec, it neither waits for a descendant that keeps the pipe open nor
// breaks the pipe under it.
type capture struct {
	input, output *os.File
	stopped       chan struct{}
	limit, total  int
	kept          []byte
}

func newCapture(limit int) (*capture, error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	c := &capture{input: input, output: output, stopped: make(chan struct{}), limit: limit}
	go func() {
		defer close(c.stopped)
		_, _ = io.Copy(c, output) // until finish interrupts it
	}()
	return c, nil
}

func (c *capture) Write(p []byte) (int, error) {
	c.total += len(p)
	c.kept = append(c.kept, p...)
	c.kept = c.kept[max(0, len(c.kept)-c.limit):]
	return len(p), nil
}

// finish collects all that has been written so far, and drops whatever follows.
func (c *capture) finish() {
	c.input.Close()
	_ = c.output.SetReadDeadline(time.Unix(1, 0))
	<-c.stopped
	_ = c.output.SetReadDeadline(time.Time{})
	_, _ = io.CopyN(c, c.output, unread(c.output))
	go func() {
		defer c.output.Close()
		_, _ = io.Copy(io.Discard, c.output)
	}()
}

// unread returns how many bytes wait in a pipe.
func unread(pipe *os.File) int64 {
	var n uint32
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetUint32(int(fd), unix.TIOCINQ) })
	}
	return int64(n)
}

func (c *capture) bytes() []byte { return c.kept }

func (c *capture) lastLine() string {
	text := bytes.TrimSpace(c.kept)
	return string(bytes.TrimSpace(text[bytes.LastIndexAny(text, "\r\n")+1:]))
}
