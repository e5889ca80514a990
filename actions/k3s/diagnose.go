package k3s

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const diagnosisLimit, crashLogLimit = 64 << 10, 6 << 20

const (
	wrongToken = "the token is not the one that the datastore or cluster has"
	// shutdown is followed by a failure, in quotes, after which k3s exits with 0.
	shutdown = "Shutdown request received: "
)

var (
	// These are the lines of k3s, of its components, of containerd, and of Go's runtime that end a start.
	fatalLine  = regexp.MustCompile(`level=fatal|^F\d{4} |^Error: |^panic: |^fatal error: |^containerd: `)
	diskError  = regexp.MustCompile(`input/output error|read-only file system`)
	message    = regexp.MustCompile(`msg="(.*)"`)
	bundlePath = regexp.MustCompile(regexp.QuoteMeta(bundlesDir) + `/[0-9a-f]{64}`)
	credFile   = regexp.MustCompile(regexp.QuoteMeta(CredDir) + `/(passwd|ipsec\.psk)`)
	checkpoint = regexp.MustCompile(`[a-z_]+_(manager|pods)_state`)
)

// cause is why a start of k3s has failed or hangs.
type cause struct {
	text   string
	remedy actions.Remedy
	// lasting says that a reboot would change nothing.
	lasting bool
	// stale lists files that k3s asks to have removed, and can make again.
	stale []string
	// keyless says that etcd lacks the bootstrap data.
	keyless bool
	// limit is that of the host which has been reached.
	limit *limit
}

// err returns nil if the cause is not known.
func (c cause) err() error {
	if c.text == "" {
		return nil
	}
	return c.remedy.Errorf("%s", c.text)
}

// explain knows the failures that k3s reports only in its log, whatever its exit status.
func explain(line, node string, terms Terms) cause {
	if l := limitIn(line); l != nil {
		return cause{limit: l, remedy: hostLimit, text: l.name + " is used up: " + said(line)}
	}
	switch has := func(text string) bool { return strings.Contains(line, text) }; {
	case has("duplicate node name found"):
		return cause{lasting: true, remedy: terms.fill(duplicateName), text: "duplicate node name: the cluster has another member called " + node}
	case has("Node password rejected"):
		return cause{lasting: true, remedy: terms.fill(duplicateName), text: "duplicate node name: the cluster knows " + node + " by another password"}
	case has("not a member of the etcd cluster"):
		return cause{lasting: true, text: "etcd knows this member by another address: " + said(line)}
	case has("joining etcd cluster: etcdserver: unhealthy cluster"):
		return cause{lasting: true, remedy: memberAway, text: "etcd takes no new member while one of its members is away"}
	case has("critical configuration value"):
		return cause{lasting: true, remedy: terms.fill(settingDiffers), text: "a k3s setting differs from the cluster's: " + said(line)}
	case has("encrypted with different token"), has("token CA hash does not match"), has("failed to bootstrap cluster data: not authorized"):
		return cause{lasting: true, remedy: terms.fill(tokenRefused), text: wrongToken}
	case has("no bootstrap data found in datastore"):
		return cause{text: said(line), keyless: true}
	case has("certificate has expired or is not yet valid"), has("server time isn't set properly"):
		return cause{lasting: true, remedy: actions.ClockWrong, text: "the clock is wrong, or was when the certificates were made: " + said(line)}
	case has("no space left on device"):
		return cause{lasting: true, remedy: actions.DiskFull, text: "the disk is full: " + said(line)}
	case has("newer than datastore"):
		return cause{text: said(line), stale: credFile.FindAllString(line, -1)}
	case (has("exec format error") || has("exec "+bundlesDir) && has("no such file")) && bundlePath.MatchString(line):
		return cause{text: "k3s's unpacked programs are damaged: " + said(line), stale: []string{bundlePath.FindString(line)}}
	case has("could not restore state from checkpoint"), has("checkpoint is corrupted") && checkpoint.MatchString(line):
		// Only the kubelet can tell whether one that parses has its checksum, and fits the policy.
		return cause{text: said(line), stale: []string{path.Join(kubeletDir, cmp.Or(checkpoint.FindString(line), path.Base(CPUManagerState)))}}
	}
	return cause{}
}

func said(line string) string {
	if m := message.FindStringSubmatch(line); m != nil {
		line = unquoted(`"` + m[1] + `"`)
	}
	if reason, ok := strings.CutPrefix(line, shutdown); ok {
		line = unquoted(reason)
	}
	return strings.TrimSpace(line)
}

func unquoted(text string) string {
	if plain, err := strconv.Unquote(text); err == nil {
		return plain
	}
	return strings.Trim(text, `"`)
}

// causeIn prefers the reason for an orderly end, which other parts of k3s may follow
// with fatal lines of their own; then the last fatal line; then the last that is known.
func causeIn(log []byte, node string, terms Terms) cause {
	lines := strings.Split(string(log), "\n")
	slices.Reverse(lines)
	i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, shutdown) })
	if i < 0 {
		i = slices.IndexFunc(lines, fatalLine.MatchString)
	}
	if i >= 0 {
		if c := explain(lines[i], node, terms); c.text != "" {
			return c
		}
		if diskError.MatchString(lines[i]) {
			return cause{remedy: actions.DiskFailing, text: said(lines[i])}
		}
		return cause{text: said(lines[i])}
	}
	for _, line := range lines {
		if c := explain(line, node, terms); c.text != "" {
			return c
		}
	}
	return cause{}
}

// lastRun returns the end of what the last start has logged.
func (s *Steps) lastRun(limit int64) ([]byte, error) {
	last := s.last()
	if info, err := s.FS.Stat(s.Layout.Log); err == nil && !last.at.IsZero() && info.Size() >= last.logOffset {
		return files.Tail(s.FS, s.Layout.Log, min(limit, info.Size()-last.logOffset))
	}
	log, err := files.Tail(s.FS, s.Layout.Log, limit)
	begin := max(0, bytes.LastIndex(log, []byte("Starting k3s v")))
	return log[bytes.LastIndexByte(log[:begin], '\n')+1:], err
}

func (s *Steps) diagnose() error {
	log, _ := s.lastRun(diagnosisLimit) // no log, no diagnosis
	c := s.judge("k3s", log, s.last().served)
	s.noteStart(func(last *start) { last.cause = c })
	return c.err()
}

// judge says why a daemon has failed or hangs, by what it has logged and by the disks, on
// which it may not have been able to log. It raises a limit of the host that was the cause.
func (s *Steps) judge(daemon string, log []byte, served bool) cause {
	c := causeIn(log, s.Owner.NodeName(), s.Terms)
	if c.remedy == memberAway && files.Present(s.FS, EtcdWAL) { // etcd has taken it since
		c = cause{}
	}
	look := s.provenDiskTrouble
	// A live one is judged again and again, and the disk may only be slow. One that has served is
	// restarted without the wait for a write; if the disk fails, so does that start.
	if s.Launcher.Daemon(daemon).Process().PID != 0 || served {
		look = s.diskTrouble
	}
	if disk := diskCause(look(1 << 20)); c.text == "" || disk.remedy == actions.DiskFailing {
		c = disk
	}
	if c.limit != nil && s.raise(*c.limit) != nil {
		c.text = strings.Replace(c.text, ": ", ", and cannot be raised from here: ", 1)
	}
	c.text = fmt.Sprintf("%.400s", s.Redact(c.text))
	return c
}

// Hopeless reports whether k3s fails, or waits, for a reason that no reboot cures.
func (s *Steps) Hopeless() bool {
	return s.last().cause.lasting || s.last().obstructed || s.ClockFault() != nil || s.Quorum().Lost()
}

// saveCrashLog keeps a failed start's log. [Steps.RotateLogs] prunes these.
func (s *Steps) saveCrashLog(restarts int) {
	log, err := s.lastRun(crashLogLimit)
	if s.tolerate("a crash log", files.IgnoreMissing(err)); err != nil || len(log) == 0 {
		return
	}
	name, text := fmt.Sprintf("%s.restart.%s.%d.gz", s.Layout.Log, s.Clock.Now().Format("20060102-150405"), restarts), s.Redact(string(log))
	s.Clock.Go(func() { // the restart does not wait for the disk
		s.tolerate("a crash log", files.WriteFunc(s.FS, name, 0o644, func(w io.Writer) error {
			z, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
			_, err := io.WriteString(z, text)
			return errors.Join(err, z.Close())
		}))
	})
}

// othersFault matches what k3s says when the network or the other members fail it.
var othersFault = regexp.MustCompile(`cannot assign requested address|no default routes found|leaderelection lost|etcdserver: (no leader|request timed out)`)

// circumstantial reports whether the failure comes from the host or the other members.
func (c cause) circumstantial() bool {
	return c.remedy == actions.DiskFull || c.remedy == actions.DiskFailing || c.remedy == actions.ClockWrong ||
		c.limit != nil && c.limit.enough > 0 || othersFault.MatchString(c.text)
}
