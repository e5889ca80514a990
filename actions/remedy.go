package actions

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// Remedy names a known cause of trouble and says what to do about it, in the
// form "Cause: advice". An error or a wait carries one from where the cause is
// known to where a person reads it. The zero Remedy is none.
type Remedy string

// The remedies for what can happen to any machine.
const (
	DiskFull Remedy = `Disk full: free some space on the file system that is named; "df -h" shows what is left. ` +
		`Then run this program's "retry" command.`
	DiskFailing Remedy = `Disk failing: look for file system and device errors in dmesg. ` +
		`The runner keeps its place, and goes on once the disk can be written.`
	ClockWrong Remedy = `Clock wrong: compare "date -u" with the true time, and check the device's NTP servers. ` +
		`The runner goes on by itself once the clock is right.`
	BreakpointSet Remedy = `Breakpoint set: someone has stopped the node here on purpose. Delete that file to go on.`
)

// Cause returns the few words that name the trouble.
func (r Remedy) Cause() string { cause, _, _ := strings.Cut(string(r), ": "); return cause }

// Advice returns what to do.
func (r Remedy) Advice() string { _, advice, _ := strings.Cut(string(r), ": "); return advice }

// Errorf is [fmt.Errorf] for an error that carries the remedy.
func (r Remedy) Errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if r == "" {
		return err // or it would hide the remedy of an error that is joined after it
	}
	return remediable{err, r}
}

type remediable struct {
	error
	remedy Remedy
}

func (e remediable) Unwrap() error { return e.error }

// RemedyOf returns the remedy for the deepest cause of err that has one. A full
// or failing disk is known by its error number, and comes before all else.
func RemedyOf(err error) (remedy Remedy) {
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return DiskFull
	case errors.Is(err, syscall.EIO), errors.Is(err, syscall.EROFS):
		return DiskFailing
	}
	for e, ok := errors.AsType[remediable](err); ok; e, ok = errors.AsType[remediable](e.error) {
		remedy = e.remedy
	}
	return remedy
}

// Adviser is a [Reporter] that also hears of remedies.
type Adviser interface {
	// Advise gives the remedy for what the next call of [Reporter.Waiting] reports.
	Advise(Remedy)
}

// Advise calls [Adviser.Advise] on the context's reporter, if that has the method.
func Advise(ctx context.Context, r Remedy) {
	if adviser, ok := ctx.Value(reporterKey{}).(Adviser); ok {
		adviser.Advise(r)
	}
}

// Obstacle returns the words of err, or "" for nil, for [Waiting] or [Await] to
// report next. That wait then carries the error's remedy.
func Obstacle(ctx context.Context, err error) string {
	if err == nil {
		return ""
	}
	Advise(ctx, RemedyOf(err))
	return err.Error()
}
