// Package command makes an executable of a [runner.Program]:
//
//	func main() { os.Exit(command.Main(updater)) }
//
// It has the commands run, status, history and retry, and links no Kubernetes
// client. Each takes --root DIR, which makes that directory stand for "/".
package command

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/control"
)

const usage = `Usage: %s COMMAND [--root DIR] [--json]

  run      Run the machine, until SIGTERM
  status   Say where it is, and what it waits for
  history  List its transitions, across reboots
  retry    Try again now whatever has failed
`

// Main runs the command that the process's arguments name, and returns the exit
// status: 0 on success, 1 on failure and 2 on wrong usage.
//
// The program's host is [system.Local]. Each of edges adds to it, as
// [system.AddNetwork] does.
func Main[E, M any](p runner.Program[E, M], edges ...func(*actions.Host)) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE) // outlive a terminal or a log collector
	return Run(ctx, p, os.Args[1:], os.Stdout, os.Stderr, edges...)
}

// Run is [Main] with the arguments and outputs given. The command run ends with ctx.
func Run[E, M any](ctx context.Context, p runner.Program[E, M], args []string, stdout, stderr io.Writer, edges ...func(*actions.Host)) int {
	name := p.Machine.Name()
	s := site[E, M]{Program: p, out: stdout, edges: edges}
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() { fmt.Fprintf(stderr, usage, name) }
	flags.StringVar(&s.root, "root", "/", "")
	flags.BoolVar(&s.asJSON, "json", false, "")
	if len(args) == 0 {
		args = []string{""}
	}
	command, known := map[string]func(context.Context) error{
		"run":     func(ctx context.Context) error { return s.run(ctx, stderr) },
		"status":  func(ctx context.Context) error { return s.ask(ctx, askStatus) },
		"retry":   func(ctx context.Context) error { return s.ask(ctx, askRetry) },
		"history": func(context.Context) error { return s.history() },
	}[args[0]]
	if flags.Parse(args[1:]) != nil {
		return 2
	} else if !known || flags.NArg() > 0 {
		flags.Usage()
		return 2
	}
	if err := command(ctx); err != nil {
		fmt.Fprintf(stderr, "%s: %v\n", name, err)
		return 1
	}
	return 0
}

const askStatus, askRetry control.Command = "status", "retry"

// site is a program below one root.
type site[E, M any] struct {
	runner.Program[E, M]
	root   string
	asJSON bool
	out    io.Writer
	edges  []func(*actions.Host)
}

func (s *site[E, M]) runFile(name string) string {
	return filepath.Join(s.root, "run", s.Machine.Name(), name)
}

func (s *site[E, M]) run(ctx context.Context, logs io.Writer) error {
	lock, err := system.Lock(s.runFile("lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, err := control.Listen(s.runFile("control.sock"))
	if err != nil {
		return err
	}
	log := zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), zapcore.Lock(zapcore.AddSync(logs)), zap.InfoLevel))
	host := system.Local(s.root, system.Config{RunDir: s.runFile("")})
	for _, add := range s.edges {
		add(&host)
	}
	r := s.New(ctx, host, log, nil)
	served := make(chan error, 1)
	go func() {
		served <- control.Serve(ctx, listener, func(c control.Command) (runner.Status, error) {
			if c == askRetry {
				r.Retry()
			}
			return r.Status(), nil
		})
	}()
	r.Run(ctx)
	return <-served
}

func (s *site[E, M]) ask(ctx context.Context, c control.Command) error {
	status, err := control.Call[runner.Status](ctx, s.runFile("control.sock"), c)
	if errors.Is(err, control.ErrNotRunning) {
		if record, unread := runner.ReadRecord[M](system.NewFS(s.root), s.StoreDir()); unread == nil {
			err = fmt.Errorf("%w; it will resume in %s", err, record.State)
		}
	}
	switch {
	case err != nil:
		return err
	case s.asJSON:
		return json.NewEncoder(s.out).Encode(status)
	}
	_, err = io.WriteString(s.out, describe(status))
	return err
}

func (s *site[E, M]) history() error {
	entries, err := (&runner.Journal{FS: system.NewFS(s.root), Dir: s.StoreDir()}).Read()
	if err != nil {
		return err
	} else if s.asJSON {
		return json.NewEncoder(s.out).Encode(append([]runner.Entry{}, entries...))
	}
	for _, e := range entries {
		if _, err := io.WriteString(s.out, describeEntry(e)); err != nil {
			return err
		}
	}
	return nil
}
