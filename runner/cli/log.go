//go:build linux

package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

// newLog returns a log whose lines are redacted and plain, and go to every sink
// that takes them.
func newLog(redact func(string) string, sinks ...io.Writer) *zap.Logger {
	format := zap.NewDevelopmentEncoderConfig()
	format.EncodeTime, format.ConsoleSeparator = zapcore.TimeEncoderOfLayout(time.DateTime+" :"), " "
	sink := zapcore.Lock(zapcore.AddSync(lineFilter{redact, sinks}))
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(format), sink, zap.InfoLevel))
}

type lineFilter struct {
	redact func(string) string
	sinks  []io.Writer
}

func (f lineFilter) Write(line []byte) (int, error) {
	clean := cmdline.Plain(f.redact(string(line))) + "\n"
	for _, sink := range f.sinks {
		_, _ = io.WriteString(sink, clean) // there is nowhere to report it
	}
	return len(line), nil
}

// lossy drops lines rather than wait for a reader that has stalled.
type lossy chan lossyLine

type lossyLine struct {
	text    string
	written chan struct{}
}

func newLossy(w io.Writer) lossy {
	l := make(lossy, 256)
	go func() {
		for line := range l {
			_, _ = io.WriteString(w, line.text) // there is nowhere to report it
			close(line.written)
		}
	}()
	return l
}

func (l lossy) offer(text string) (written <-chan struct{}) {
	line := lossyLine{text, make(chan struct{})}
	select {
	case l <- line:
	default:
	}
	return line.written
}

func (l lossy) Write(line []byte) (int, error) {
	l.offer(string(line))
	return len(line), nil
}

// flush gives the reader some time to take what has been written.
func (l lossy) flush(patience time.Duration) {
	select {
	case <-l.offer(""):
	case <-time.After(patience):
	}
}

// logFile opens its file for each line, since EVE may empty the directory at any time.
type logFile string

func (name logFile) Write(line []byte) (int, error) {
	if err := os.MkdirAll(filepath.Dir(string(name)), 0o755); err != nil {
		return 0, err
	}
	f, err := os.OpenFile(string(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return 0, err
	}
	n, err := f.Write(line)
	return n, errors.Join(err, f.Close())
}
