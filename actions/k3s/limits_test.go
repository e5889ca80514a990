package k3s

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCauseIn_TellsTheHostsLimitsApart(t *testing.T) {
	for line, want := range map[string]string{
		`E0301 kubelet.go:1530] "Failed to start cAdvisor" err="inotify_init: too many open files"`:                                  "fs.inotify.max_user_instances is used up",
		`E0301 kubelet.go:1530] "Failed to start cAdvisor" err="inotify_add_watch /sys/fs/cgroup/pids: no space left on device"`:     "fs.inotify.max_user_watches is used up",
		`level=fatal msg="open /var/lib/rancher/k3s/server/token: too many open files in system"`:                                    "fs.file-max is used up",
		`level=fatal msg="accept tcp: too many open files"`:                                                                          "(ulimit -n) is used up",
		`fatal error: runtime: out of memory`:                                                                                        "memory is used up",
		`level=fatal msg="write /var/lib/rancher/k3s/server/token: no space left on device"`:                                         "the disk is full",
		"level=warning msg=\"inotify_init: too many open files\"\nlevel=fatal msg=\"duplicate node name found, please use another\"": "duplicate node name",
	} {
		assert.Contains(t, causeIn([]byte(line), "node", Terms{}).text, want)
	}
}
