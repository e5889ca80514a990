package system

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// recheckInterval paces the looks at a process that the kernel does not report on.
const recheckInterval = time.Second

// clockTick is the unit of times in /proc, whatever the kernel's own.
const clockTick = 10 * time.Millisecond

// proc is a process as /proc/PID/stat describes it.
type proc struct {
	pid, parent, group, session int
	// started is in clock ticks since boot. With pid, it identifies a process.
	started uint64
	// cpu is the processor time that it has used.
	cpu time.Duration
	// live is false for a zombie, which holds no file or port.
	live bool
	// executed is false for a fork that still runs its parent's program.
	executed bool
}

func readProc(pid int) (proc, error) {
	name := fmt.Sprintf("/proc/%d/stat", pid)
	stat, err := os.ReadFile(name)
	if err != nil {
		return proc{}, err
	}
	// The second field is the program's name, which may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 {
		return proc{}, fmt.Errorf("%s is too short", name)
	}
	// field counts as proc(5) does.
	field := func(n int) uint64 {
		value, _ := strconv.ParseUint(fields[n-3], 10, 64)
		return value
	}
	const forkedWithoutExec = 0x40
	state, flags, threads := fields[0], field(9), field(20)
	return proc{
		pid: pid, parent: int(field(4)), group: int(field(5)), session: int(field(6)),
		started: field(22), cpu: time.Duration(field(14)+field(15)) * clockTick,
		// A process shows as a zombie as soon as its first thread has ended.
		live:     state != "Z" && state != "X" || threads > 1,
		executed: flags&forkedWithoutExec == 0,
	}, nil
}

// vanished reports whether an error from readProc means that there is no such process.
func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
}

// groupMembers returns the live processes of a process group, oldest first.
func groupMembers(group int) ([]proc, error) {
	if errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
		return nil, nil
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var members []proc
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if its, err := unix.Getpgid(pid); err != nil || its != group {
			continue
		}
		p, err := readProc(pid)
		if err != nil && !vanished(err) {
			return nil, err
		}
		if p.live && p.group == group {
			members = append(members, p)
		}
	}
	slices.SortStableFunc(members, func(a, b proc) int { return cmp.Compare(a.started, b.started) })
	return members, nil
}

// ended reports whether p is known to have ended since it was read.
func (p proc) ended() bool {
	now, err := readProc(p.pid)
	return vanished(err) || err == nil && (now.started != p.started || !now.live)
}

// await returns when p, which need not be a child, has ended, or at the
// deadline unless that is zero. It may return early, so the caller looks again.
func (p proc) await(deadline time.Time) {
	if p.awaitPidfd(deadline) != nil {
		<-time.After(recheckInterval) // before Linux 5.3, or out of descriptors
	}
}

func (p proc) awaitPidfd(deadline time.Time) error {
	fd, err := unix.PidfdOpen(p.pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true) // so that the runtime's poller does the waiting
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	defer pidfd.Close()
	raw, rawErr := pidfd.SyscallConn()
	if err := errors.Join(err, rawErr, pidfd.SetReadDeadline(deadline)); err != nil {
		return err
	}
	err = raw.Read(func(uintptr) bool { return p.ended() })
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

// sameProgram reports whether two processes run one executable file.
func sameProgram(a, b proc) bool {
	exeA, errA := os.Stat(fmt.Sprintf("/proc/%d/exe", a.pid))
	exeB, errB := os.Stat(fmt.Sprintf("/proc/%d/exe", b.pid))
	return errA == nil && errB == nil && os.SameFile(exeA, exeB)
}

// kill signals a process, or a group if pid is negative, unless it is gone.
func kill(pid int, signal unix.Signal) error {
	if err := unix.Kill(pid, signal); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// raiseIOPriority gives a process, and all that it goes on to start, the highest
// priority of the best-effort class.
func raiseIOPriority(pid int) error {
	const whoProcess, bestEffortHighest = 1, 2 << 13
	if _, _, errno := unix.Syscall(unix.SYS_IOPRIO_SET, whoProcess, uintptr(pid), bestEffortHighest); errno != 0 {
		return errno
	}
	return nil
}
