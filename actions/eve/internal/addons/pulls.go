package addons

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// ingestDir has a directory for each layer that containerd is downloading, with
// what has arrived in the file data, and the size to expect in the file total.
const ingestDir = actions.EVERuntimeRoot + "/io.containerd.content.v1.content/ingest"

// pulls follows containerd's downloads, of which Kubernetes says nothing until they end.
type pulls struct {
	d *device.Device
	// most is how far each layer has ever come. One that starts over makes no
	// progress until it is past that.
	most map[string]int64
	// shown describes the downloads, and changes at most once a minute.
	shown   string
	shownAt time.Duration
}

func (s *Steps) pulls() *pulls { return &pulls{d: s.d, most: map[string]int64{}} }

// advanced reports whether a download has got further since the last call.
func (p *pulls) advanced() (further bool) {
	layers, _ := files.List(p.d.FS, ingestDir) // what cannot be read shows no progress
	var arrived, expected int64
	for _, layer := range layers {
		info, err := p.d.FS.Stat(layer + "/data")
		if err != nil {
			continue
		}
		total, _ := strconv.ParseInt(p.d.Text(layer+"/total"), 10, 64) // which is not always known
		arrived, expected = arrived+info.Size(), expected+max(total, info.Size())
		if info.Size() > p.most[layer] {
			p.most[layer], further = info.Size(), true
		}
	}
	switch now := p.d.Clock.Uptime(); {
	case expected == 0:
		p.shown = ""
	case p.shown == "" || now-p.shownAt >= time.Minute:
		p.shown, p.shownAt = fmt.Sprintf("; containerd has %.1f of %.1f MB of the layers that it is pulling", float64(arrived)/1e6, float64(expected)/1e6), now
	}
	return further
}

// following runs work, and says what it waits for. Each download that
// gets further meanwhile is its progress, and is shown too.
func (s *Steps) following(ctx context.Context, what string, work func(context.Context) error) error {
	defer actions.Waiting(ctx, "")
	actions.Waiting(ctx, what)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.d.Clock.Go(func() {
		for downloads := s.pulls(); actions.Sleep(ctx, s.d.Clock, 30*time.Second) == nil; {
			if downloads.advanced() {
				actions.Progressed(ctx)
			}
			actions.Waiting(ctx, what+downloads.shown)
		}
	})
	return work(ctx)
}
