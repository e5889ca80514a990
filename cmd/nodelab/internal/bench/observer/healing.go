//go:build lab

package observer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions/sqlite/kinetest"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/floor"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

// Datastore is where a node's is before /var/lib is mounted.
const Datastore = "/persist/vault/kube/rancher/k3s/server/db/state.db"

// Ready returns the time from noderunner's start until it says that the node works.
func Ready(ctx context.Context) (time.Duration, error) {
	start, err := awaitFile(ctx, StartFile)
	if err != nil {
		return 0, err
	}
	err = noderunner(ctx, "wait", "--for", "running")
	return time.Since(start), err
}

func noderunner(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "noderunner", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("noderunner %v: %w: %s", args, err, out)
	}
	return nil
}

// Backup is what one has cost.
type Backup struct {
	Took, LongestRequest time.Duration
	AddedKiB             int
}

// Backups holds those of a datastore of 100 MiB, and of 1 GiB.
type Backups struct{ Small, Large Backup }

// BackUp grows the datastore to each size, and has the runner back it up while a client writes.
func BackUp(ctx context.Context) (all Backups, err error) {
	if all.Small, err = backUpAt(ctx, 100<<20); err == nil {
		all.Large, err = backUpAt(ctx, 1<<30)
	}
	return all, err
}

func backUpAt(ctx context.Context, size int64) (b Backup, err error) {
	runner, err := find(runnerCommand)
	api, apiErr := floor.Connect(ctx)
	if err := errors.Join(err, apiErr, grow(ctx, size)); err != nil {
		return b, err
	}
	kube.Pause(ctx, quietTime) // for kine to read the new rows
	before, err := runner.number("status", "VmRSS")
	if err != nil {
		return b, err
	}
	during, stop := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	var refusal error
	watchers.Go(func() {
		for i := 0; kube.Pause(during, 20*time.Millisecond) && refusal == nil; i++ {
			began := time.Now()
			refusal = api.Apply(ctx, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: client}, data: {count: "%d"}}`, i))
			b.LongestRequest = max(b.LongestRequest, time.Since(began))
		}
	})
	watchers.Go(func() {
		for kube.Pause(during, 20*time.Millisecond) {
			now, _ := runner.number("status", "VmRSS") // a runner that has died fails the backup
			b.AddedKiB = max(b.AddedKiB, now-before)
		}
	})
	began := time.Now()
	err = noderunner(ctx, "backup")
	b.Took = time.Since(began)
	stop()
	watchers.Wait()
	return b, errors.Join(err, refusal)
}

// grow writes keys beside those of Kubernetes, whose API server would keep them all in its memory.
func grow(ctx context.Context, size int64) error {
	k, err := kinetest.Open(ctx, Datastore)
	if err != nil {
		return err
	}
	defer k.Close()
	value := make([]byte, 256<<10)
	for {
		if info, err := os.Stat(Datastore); err != nil || info.Size() >= size {
			return err
		}
		_, _ = rand.Read(value) // it never fails
		if err := k.Put(ctx, "/ballast/"+rand.Text(), value); err != nil {
			return err
		}
	}
}
