//go:build linux

package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

func newLog(file string, console io.Writer) *zap.Logger {
	format := zap.NewDevelopmentEncoderConfig()
	format.EncodeTime, format.ConsoleSeparator = zapcore.TimeEncoderOfLayout(time.DateTime+" :"), " "
	sinks := zapcore.NewMultiWriteSyncer(zapcore.AddSync(logFile(file)), zapcore.AddSync(console))
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(format), zapcore.Lock(sinks), zap.InfoLevel), zap.ErrorOutput(zapcore.AddSync(io.Discard)))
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
