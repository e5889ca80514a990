package eve

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// The programs by which EVE itself runs a node.
const (
	script   = "cluster-init.sh"
	kubeInit = "kube-init"
)

var parentLine = regexp.MustCompile(`(?m)^PPid:\s*(\d+)`)

// Rival names the live process by which EVE itself runs this node, or returns "".
//
// The kube container sees every process of the device, so only one in the caller's
// own mount namespace counts. Nor does a script that has started the caller: it is
// a wrapper. A container's first process therefore never has a rival.
func Rival(fsys actions.FS) string {
	container, err := fsys.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return ""
	}
	callers := ancestors(fsys)
	processes, _ := files.List(fsys, "/proc") // without it, there would be no link either
	for _, dir := range processes {
		if its, _ := fsys.Readlink(dir + "/ns/mnt"); its != container || slices.Contains(callers, dir) {
			continue
		}
		line, _ := files.Read(fsys, dir+"/cmdline", 4096) // it may have ended since
		if name := program(strings.Split(string(line), "\x00")); name == script || name == kubeInit {
			return fmt.Sprintf("%s (process %s)", name, path.Base(dir))
		}
	}
	return ""
}

// ancestors returns the directories in /proc of the caller and of all that led to it.
func ancestors(fsys actions.FS) []string {
	dirs := []string{"/proc/thread-self", "/proc/self"}
	if pid, err := fsys.Readlink("/proc/self"); err == nil {
		dirs = append(dirs, "/proc/"+pid)
	}
	for {
		status, _ := files.Read(fsys, dirs[len(dirs)-1]+"/status", 64<<10) // the first process's parent has none
		parent := parentLine.FindSubmatch(status)
		if parent == nil {
			return dirs
		}
		dirs = append(dirs, "/proc/"+string(parent[1]))
	}
}

// program returns the name of what a command line runs: for a shell, its script.
func program(line []string) string {
	name := path.Base(line[0])
	if !slices.Contains([]string{"sh", "ash", "dash", "bash"}, name) {
		return name
	}
	for _, word := range line[1:] {
		if word == "-c" {
			break
		} else if !strings.HasPrefix(word, "-") {
			return path.Base(word)
		}
	}
	return name
}
