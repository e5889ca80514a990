//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/cli/internal/newlog"
	"github.com/nodefsm/nodefsm/runner/cli/internal/watchdog"
	"github.com/nodefsm/nodefsm/runner/cli/report"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	// watchdogLock is locked by a node's one watchdog, also while it has no runner.
	watchdogLock = actions.RunDir + "/watchdog.lock"
	// deathsFile tells the commands of the last death, while no runner can.
	deathsFile = actions.RunDir + "/deaths.json"

	// runnerName sets the runner apart from its watchdog in a list of processes.
	runnerName = "noderunner-child"
	// startLimit is how long after it is due a runner answers.
	startLimit = 5 * time.Second
)

// commandLine returns this process's own, under another name.
func commandLine(name string) []string { return slices.Concat([]string{name}, os.Args[1:]) }

// keepRunning is the watchdog's part of the run command.
func (s site) keepRunning(ctx context.Context, p profile, role watchdog.Role, out outputs) error {
	lock, err := lockWatchdog()
	for role.Heir && err != nil && actions.Sleep(ctx, s.clock(), 100*time.Millisecond) == nil {
		lock, err = lockWatchdog() // the dead one's locks may take a moment longer to go
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	defer func() { _ = s.files().Remove(deathsFile) }() // there may be none
	w := watchdog.Watchdog{
		Args: commandLine(runnerName), Patience: watchdog.DefaultPatience,
		Tell: func(deaths node.Deaths, lastWords string) { s.tellDeath(ctx, p, deaths, lastWords, out) },
	}
	w.Run(ctx, role)
	return nil
}

// lockWatchdog fails if the node has a watchdog, or a runner without one.
func lockWatchdog() (io.Closer, error) {
	lock, err := system.Lock(watchdogLock)
	if err != nil {
		return nil, err
	}
	runners, err := system.Lock(node.LockFile)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, runners.Close()
}

// tellDeath begins with what needs no disk, since a hung one may be the cause.
func (s site) tellDeath(ctx context.Context, p profile, deaths node.Deaths, lastWords string, out outputs) {
	host, text := s.host(p.System), report.Death(deaths)
	remedy := node.RunnerDies
	if deaths.NextStart.IsZero() {
		remedy = node.RunnerStalled
	}
	newlog.Line{Level: newlog.Error, Message: text, Remedy: remedy.Advice()}.Write(out.controller, host.Clock.Now())
	content, _ := json.Marshal(deaths)                   // it is plain values
	_ = files.Write(host.FS, deathsFile, content, 0o644) // the log and the history have it too

	redact := s.offline(p, node.Options{}).Redact
	if log := newLog(redact, out.logs...); lastWords == "" {
		log.Error(text)
	} else {
		log.Error(text, zap.String("trace", redact(lastWords)))
	}
	s.offline(p, node.Options{}).Note(text)
	if p.Announces && ctx.Err() == nil {
		leaveReports(host, p, s.storedLook(p))
	}
}

// deaths returns what the watchdog has noted. Of a runner that is long overdue it
// returns nothing: the watchdog has then gone too.
func (s site) deaths() (d node.Deaths) {
	content, _ := files.Read(s.files(), deathsFile, 4096)
	if json.Unmarshal(content, &d) != nil || !d.NextStart.IsZero() && s.clock().Now().Sub(d.NextStart) > startLimit {
		return node.Deaths{}
	}
	return d
}

// explainSilence adds to the error of asking a runner that is there and does not answer.
func (s site) explainSilence(err error) error {
	if d := s.deaths(); err != nil && d.Count > 0 && d.NextStart.IsZero() {
		return fmt.Errorf("%w: %s; look for a hung disk in dmesg", err, report.Death(d))
	}
	return err
}
