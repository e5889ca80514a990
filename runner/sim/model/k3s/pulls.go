package k3s

import (
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	// ingestDir is where containerd keeps each layer that it is downloading.
	ingestDir = ContainerdRoot + "/io.containerd.content.v1.content/ingest/"
	layerSize = 2_000_000
)

// Registry says how single images are pulled, by the start of their pods' names.
// Any other is there at once.
type Registry map[string]Pull

// Pull is how the download of an image goes.
type Pull struct {
	// Fails makes the registry refuse it.
	Fails bool
	// Takes is its duration. If StallsAfter is set, no byte arrives after that time.
	Takes, StallsAfter time.Duration
}

func (r Registry) find(pod *kube.Object) (image string, pull Pull) {
	for prefix, pull := range r {
		if strings.HasPrefix(pod.Name, prefix) {
			return prefix, pull
		}
	}
	return "", Pull{}
}

// Pulls implements [kube.Kubelets].
func (d *Datastore) Pulls(pod *kube.Object) bool {
	_, pull := d.fleet.Registry.find(pod)
	return !d.fleet.PullsFail && !pull.Fails
}

// pulled gets on with the download of a pod's image, and reports whether it is over.
func (s *Server) pulled(pod *kube.Object) bool {
	image, pull := s.fleet.Registry.find(pod)
	if pull.Takes == 0 {
		return true
	}
	dir, now := ingestDir+image, s.Site.Elapsed()
	began, err := time.ParseDuration(s.Text("/run/pulls/" + image))
	if err != nil {
		began = now
		_ = s.Write("/run/pulls/"+image, now.String(), 0o644)
	}
	spent := now - began
	if pull.StallsAfter > 0 {
		spent = min(spent, pull.StallsAfter)
	}
	if spent >= pull.Takes {
		_ = s.RemoveAll(dir)
		return true
	}
	// On a disk that takes no writes, the pull only seems to stand still.
	_ = s.Write(dir+"/total", strconv.Itoa(layerSize), 0o644)
	_ = s.Write(dir+"/data", strings.Repeat("x", int(layerSize*spent.Seconds()/pull.Takes.Seconds())), 0o644)
	return false
}
