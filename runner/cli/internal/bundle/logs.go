package bundle

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// logLimit is how much of the end of one log is kept.
	logLimit = 4 << 20
	// inflateLimit is how far into a compressed log its end is looked for.
	inflateLimit = 256 << 20
)

// logName matches text logs and gzip ones. Another format could not be redacted.
var logName = regexp.MustCompile(`^[\w.-]+\.log(\.\d+|[\w.-]*\.gz)?$`)

func (a *archive) addLogs() {
	var logs []string
	modified := map[string]time.Time{}
	for _, pattern := range a.Logs {
		names, err := afero.Glob(a.FS, pattern)
		if err != nil {
			a.note(pattern, "left out: %v", err)
		}
		for _, name := range names {
			if info, err := a.FS.Lstat(name); err == nil && info.Mode().IsRegular() && logName.MatchString(path.Base(name)) {
				logs, modified[name] = append(logs, name), info.ModTime()
			} else {
				a.note(name, "left out: not a log of the node's own")
			}
		}
	}
	slices.SortStableFunc(logs, func(x, y string) int { return cmp.Or(rank(x)-rank(y), modified[y].Compare(modified[x])) })
	for _, name := range logs {
		a.addLog(name)
	}
}

// rank puts the logs that are being written before their older copies.
func rank(log string) int {
	if path.Ext(log) == ".log" {
		return 0
	}
	return 1
}

func (a *archive) addLog(name string) {
	limit := min(logLimit, a.room/2) // so that one large log does not crowd out the rest
	if limit < 1<<10 {
		a.note(name, "left out: the bundle is at its limit")
		return
	}
	content, err := a.readEnd(name, limit+1)
	if err != nil {
		if a.note(name, "cannot be read to its end: %v", err); len(content) == 0 {
			return
		}
		content = content[:bytes.LastIndexByte(content, '\n')+1] // half a secret would not be recognised
	}
	text, cut := lastLines(string(content), limit)
	text, cutAgain := lastLines(scrub(a.Redact(text)), limit)
	if cut || cutAgain {
		a.note(name, "only its end is kept")
	}
	if path.Ext(name) != ".gz" {
		a.addText(name, text)
		return
	}
	var compressed bytes.Buffer
	z := gzip.NewWriter(&compressed)
	_, err = io.WriteString(z, text)
	a.err = errors.Join(a.err, err, z.Close())
	a.room -= len(text)
	a.note(name, "%d bytes, uncompressed", len(text))
	a.add(name, compressed.Bytes())
}

// lastLines returns the whole lines among the last limit bytes.
func lastLines(text string, limit int) (kept string, cut bool) {
	if len(text) <= limit {
		return text, false
	}
	_, kept, _ = strings.Cut(text[len(text)-limit-1:], "\n")
	return kept, true
}

// readEnd returns at least the last limit bytes of a log's text, and with an
// error what came before that.
func (a *archive) readEnd(name string, limit int) ([]byte, error) {
	if path.Ext(name) != ".gz" {
		return files.Tail(a.FS, name, int64(limit))
	}
	f, err := a.FS.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	z, err := gzip.NewReader(f)
	if err != nil {
		return nil, err
	}
	var end bytes.Buffer
	for read := 0; read < inflateLimit; read += limit {
		end.Next(max(0, end.Len()-limit))
		if _, err := io.CopyN(&end, z, int64(limit)); errors.Is(err, io.EOF) {
			return end.Bytes(), nil
		} else if err != nil {
			return end.Bytes(), err
		}
	}
	return end.Bytes(), files.ErrTooLarge
}
