package eve

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/addons"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/maintenance"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/eve/internal/server"
	"github.com/nodefsm/nodefsm/actions/eve/internal/snapshot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/upkeep"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// settleTime is how long a wish must stand, unbroken, before a cluster is left on it.
const settleTime = 15 * time.Second

// observer implements [actions.Observer].
type observer struct {
	*device.Device
	k3s        *k3s.Steps
	addOns     *addons.Steps
	maintainer *maintenance.Steps

	mu sync.Mutex
	// standing is the cluster ID that has been wanted without a break.
	standing struct {
		known bool
		id    actions.ClusterID
		since time.Duration
	}
}

func (o *observer) Observe() actions.Observation {
	seen := actions.Observation{BootID: o.BootID(), AddOns: o.Settings.AddOns, RebootRequest: o.maintainer.Request()}
	seen.AddOns.KubeVirt = o.WantsKubeVirt()
	_, _, nameErr := pillar.DeviceName(o.FS)
	mounted := o.Mounted()
	seen.K3sObservation, seen.Problems = o.observeK3s(mounted)
	_, vncErr := upkeep.ReadVNCRequest(o.FS)
	wish, wishErr := o.Wish()
	problems := []error{nameErr, wishErr, vncErr, wish.Caveat()}

	if mounted {
		var diskErr error
		if seen.Disk, diskErr = readDisk(o.Device); diskErr != nil {
			diskErr = input.Remediable(actions.RemedyOf(diskErr), device.VarLib, "cannot be read: %v", diskErr)
		}
		seen.Lost = o.Aside().Losses()
		seen.Degraded = o.addOns.Degraded()
		seen.TriedAddOns = o.addOns.Tried()
		seen.Components, seen.TieBreaker = o.addOns.Jobs()
		seen.Rename = o.addOns.RenameJob()
		seen.PutBack = o.addOns.PutBack()
		seen.JoinHopeless = o.Memory().Stage == actions.StageJoining && (o.k3s.Hopeless() || o.FacesForeignCluster())
		if seen.Disk.OwnEtcd && wish.ID != "" {
			wishErr = input.Unusable(k3s.EtcdDir, "this standalone node runs on an etcd of its own, so it can neither found nor join; "+
				"to return it to its snapshot, which sets its data aside, create %s and reboot", device.Leaving)
			problems = append(problems, wishErr)
		}
		if wishErr == nil && o.tooEarlyFor(wish, seen.Disk) {
			wishErr = input.Pending("EVE to finish testing its new image, since the old one could not resume a conversion")
		}
		problems = append(problems, diskErr)
	}

	known := wishErr == nil && seen.Disk.Known
	seen.Wish = actions.Wish{Known: known, Cluster: wish.Cluster, Settled: o.settled(known, wish.ID)}
	seen.Wish.SameToken = seen.Disk.Leaving && wish.ID != "" && wish.Token.Password() == k3s.WrittenToken(o.FS)
	if wishErr != nil {
		seen.Wish.Why = o.Redact(input.Missing("a usable cluster wish", wishErr))
	}
	seen.Problems = append(o.redacted(problems...), seen.Problems...)
	return seen
}

// tooEarlyFor holds back a conversion that has not begun, while EVE may roll back to cluster-init.sh.
func (o *observer) tooEarlyFor(wish pillar.Join, disk actions.Disk) bool {
	untouched := o.Memory().Stage == actions.StageStandalone && !disk.Cluster && !disk.Etcd
	return wish.ID != "" && untouched && pillar.ReadNodeAgent(o.FS).UpdateInprogress
}

// observeK3s sees only the wish until /var/lib is the node's own.
func (o *observer) observeK3s(mounted bool) (actions.K3sObservation, []actions.Problem) {
	if mounted {
		return o.k3s.Observe()
	}
	wanted, err := o.k3s.Wanted("")
	return actions.K3sObservation{WantedK3s: string(wanted)}, o.redacted(err)
}

func (o *observer) redacted(errs ...error) []actions.Problem {
	problems := input.Problems(errs...)
	for i := range problems {
		problems[i].Message = o.Redact(problems[i].Message)
	}
	return problems
}

// settled times the wish. Only for a node that would leave on it does it set a timer.
func (o *observer) settled(known bool, id actions.ClusterID) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	s, now := &o.standing, o.Clock.Uptime()
	m := o.Memory()
	if known = known && m.Committed && (id == "" || id != m.Cluster.ID); known != s.known || id != s.id {
		s.known, s.id, s.since = known, id, now
		if known {
			o.Clock.Go(func() {
				o.Clock.Wait(context.Background(), settleTime, nil)
				o.Changes.Notify()
			})
		}
	}
	return known && now-s.since >= settleTime
}

// readDisk fails rather than take anything unreadable for absent.
func readDisk(d *device.Device) (actions.Disk, error) {
	names, listErr := files.List(d.FS, device.VarLib)
	has := func(m device.Marker) bool { return slices.Contains(names, string(m)) }
	disk := actions.Disk{
		Known: true,
		K3s:   has(device.K3sUnpacked), Multus: has(device.MultusDone), DebugUser: has(device.DebugUserDone),
		KubeVirt: has(device.KubeVirtDone), Longhorn: has(device.LonghornDone),
		Labels: has(device.LabelsDone), Initialized: has(device.Initialized) || has(device.AddOnsMissing),
		Cluster: has(device.ClusterMode), Joining: has(device.Transition), Leaving: has(device.Leaving),
		Base: has(device.BaseMode) || has(device.LaterBaseMode), UnprovenK3s: device.Layout().Unproven(d.FS),
	}
	if has(device.AddOnsMissing) && !has(device.Initialized) {
		list, err := d.FS.Stat(string(device.AddOnsMissing))
		disk.AddOnsArrived = err == nil && list.Size() == 0
	}
	if fields := strings.Fields(d.Text(string(device.Transition))); len(fields) == 2 {
		n, _ := strconv.Atoi(fields[1]) // junk counts as none
		disk.JoinReboots = max(n, 0)
	}
	saved, _ := d.SavedJoin() // an unusable one names no cluster
	if disk.ClusterID = saved.ID; saved.ID == "" {
		disk.ClusterID = actions.ClusterID(d.Text(string(device.JoinedID)))
	}

	store, storeErr := d.Datastore()
	disk.SQLite, disk.Etcd, disk.Founded, disk.OwnEtcd = store.SQLite, store.Member, store.Migrated, store.OwnEtcd

	var aheadErr error
	copied, snapshotErr := snapshot.Find(d.FS)
	disk.SnapshotProven = copied.Dir != "" && copied.Proven(d.FS)
	if disk.Snapshot = copied.Dir != ""; !disk.Initialized {
		disk.HalfRestored, aheadErr = copied.Ahead(d.FS)
	}
	for _, err := range []error{listErr, storeErr, snapshotErr, aheadErr} {
		if err != nil {
			return actions.Disk{}, fmt.Errorf("read the markers: %w", err)
		}
	}
	return disk, nil
}

// observeOnce looks at a node as a runner that has just started would.
func observeOnce(d *device.Device) actions.Observation {
	o := &observer{Device: d, k3s: server.New(d).K3s, addOns: addons.New(d), maintainer: &maintenance.Steps{Device: d}}
	seen := o.Observe()
	seen.Components, seen.TieBreaker = o.addOns.ForeseenJobs()
	return seen
}

// Observe looks at the node as a runner would, and foresees from files what that would learn from the API.
func (s Support) Observe() actions.Observation { return observeOnce(s.d) }
