//go:build lab

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/floor"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/observer"
)

// bench is one measurement, in a temporary directory of its own.
type bench struct {
	runs             int
	bin, rootfs, dir string
	results
}

// rebootsPerLab is how often each lab is rebooted, and then has its k3s killed.
const rebootsPerLab = 2

// results hold the samples of all runs. Idling and the slow link are measured once.
type results struct {
	runner, floor           timings
	firstAction, conversion samples
	// healthy and ruined are the times from a boot until the node is ready.
	healthy, ruined samples
	// updated and restarted are the times for which the API is down.
	updated, restarted samples
	slow               timings
	slowBytes          int64
	backups            observer.Backups
	idle, crowded      observer.Usage
	binaryBytes        int64
}

// timings are what is measured alike of both drivers.
type timings struct {
	firstBoot, reboot, kill samples
	// phases holds the parts of each first boot.
	phases    [][]observer.Phase
	inventory []string
}

// step is one thing done to a lab.
type step func(context.Context) error

func (b *bench) measure(ctx context.Context) (err error) {
	binary, err := os.Stat(filepath.Join(b.bin, "noderunner"))
	if err != nil {
		return err
	}
	b.binaryBytes = binary.Size()
	if b.dir, err = os.MkdirTemp("", "nodefsm-bench-"); err != nil {
		return err
	}
	if err := b.writeOverlay(); err != nil {
		return err
	}
	for run := 1; run <= b.runs; run++ {
		log.Printf("run %d of %d", run, b.runs)
		if err := b.runBoth(ctx, run); err != nil {
			return err
		}
	}
	return os.RemoveAll(b.dir)
}

// runBoth gives each driver a new lab. They take turns at going first.
func (b *bench) runBoth(ctx context.Context, run int) error {
	const runner, floorAs = "noderunner run", selfInNode + " "
	labs := [][]step{
		slices.Concat(b.life(&b.runner, runner, runner, b.time(ready, &b.healthy)), b.ruin(runner),
			[]step{b.time(update, &b.updated), b.nodelab("cluster", "create"), b.convert}),
		append(b.life(&b.floor, floorAs+string(floorBlank), floorAs+string(floorInstalled)), b.time(restart, &b.restarted)),
	}
	if run%2 == 0 {
		slices.Reverse(labs)
	}
	if run == b.runs { // in the runner that has done first boot, with all the memory that took
		labs = append(labs, []step{b.up(runner), b.firstBoot(new(timings)), observe(b, idle, &b.idle), observe(b, crowd, &b.crowded), observe(b, backUp, &b.backups)},
			b.overSlowLink(runner))
	}
	for _, steps := range labs {
		if err := b.inLab(ctx, steps); err != nil {
			return err
		}
	}
	if !slices.Equal(b.runner.inventory, b.floor.inventory) {
		return fmt.Errorf("the floor no longer does noderunner's work:\nnoderunner: %v\nfloor:      %v", b.runner.inventory, b.floor.inventory)
	}
	return nil
}

// life is what both drivers go through.
func (b *bench) life(t *timings, blank, installed string, afterReboot ...step) []step {
	again := slices.Concat(b.reboot(entrypoint(installed)), []step{b.time(reboot, &t.reboot)}, afterReboot, []step{b.time(kill, &t.kill)})
	return append([]step{b.up(blank), b.firstBoot(t), observe(b, inventory, &t.inventory)}, slices.Repeat(again, rebootsPerLab)...)
}

// reboot syncs the disk before the cut, as a real one would.
func (b *bench) reboot(entrypoint string) []step {
	return []step{
		b.nodelab("exec", floor.Node, "--", "sync", "-f", "/persist"), b.nodelab("cut", floor.Node),
		b.nodelab("boot", floor.Node, "--entrypoint", entrypoint),
	}
}

// ruin boots with zeroes at the start of the datastore, and fails unless a backup was restored.
func (b *bench) ruin(driver string) []step {
	const zeroes = "dd if=/dev/zero of=" + observer.Datastore + " bs=1024 count=256 conv=notrunc; rm -f " + observer.Datastore + "-wal; "
	return slices.Concat(b.reboot(zeroes+entrypoint(driver)), []step{
		b.time(ready, &b.ruined), b.nodelab("exec", floor.Node, "--", "sh", "-c", "noderunner history | grep -q restore-datastore"),
	})
}

func entrypoint(driver string) string { return ": >" + observer.StartFile + "; exec " + driver }

func (b *bench) up(driver string) step {
	return b.nodelab("up", "--no-wait", "--overlay", filepath.Join(b.dir, "overlay"), "--entrypoint", entrypoint(driver))
}

func (b *bench) time(p part, into *samples) step {
	return func(ctx context.Context) error {
		var took time.Duration
		err := observe(b, p, &took)(ctx)
		*into = append(*into, took)
		log.Printf("  %s: %.2f s", p, took.Seconds())
		return err
	}
}

func (b *bench) firstBoot(t *timings) step {
	return func(ctx context.Context) error {
		var phases []observer.Phase
		err := observe(b, firstBoot, &phases)(ctx)
		var took time.Duration
		for _, phase := range phases {
			took += phase.Took
		}
		t.firstBoot, t.phases = append(t.firstBoot, took), append(t.phases, phases)
		log.Printf("  %s: %.2f s", firstBoot, took.Seconds())
		return err
	}
}

func (b *bench) convert(ctx context.Context) error {
	var c observer.Conversion
	err := observe(b, convert, &c)(ctx)
	b.firstAction, b.conversion = append(b.firstAction, c.FirstAction), append(b.conversion, c.Whole)
	return err
}

// inLab takes the steps, and removes the lab whatever comes of them.
func (b *bench) inLab(ctx context.Context, steps []step) (err error) {
	for _, step := range steps {
		if err = step(ctx); err != nil {
			console, _ := os.ReadFile(filepath.Join(b.dir, "lab-state", floor.Node, "console.log"))
			err = fmt.Errorf("%w\nThe console ends:\n%s", err, console[max(0, len(console)-3000):])
			break
		}
	}
	return errors.Join(err, b.nodelab("down")(context.WithoutCancel(ctx)))
}

// observe plays a part of the observer's in the node, and keeps its answer.
func observe[T any](b *bench, p part, into *T) step {
	return func(ctx context.Context) error {
		output, err := b.output(ctx, "exec", floor.Node, "--", selfInNode, string(p))
		if err != nil {
			return err
		}
		return json.Unmarshal(output, into)
	}
}

func (b *bench) nodelab(args ...string) step {
	return func(ctx context.Context) error {
		_, err := b.output(ctx, args...)
		return err
	}
}

func (b *bench) output(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(b.bin, "nodelab"), args...)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), "NODELAB_DIR="+b.dir), os.Stderr, time.Second
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("nodelab %s: %w", strings.Join(args, " "), err)
	}
	return output, err
}

// writeOverlay gives both drivers the same root: this program, and an audit log.
func (b *bench) writeOverlay() error {
	overlay := filepath.Join(b.dir, "overlay")
	self, err := os.ReadFile("/proc/self/exe")
	errs := []error{err}
	if b.rootfs != "" {
		errs = append(errs, os.CopyFS(overlay, os.DirFS(b.rootfs)))
	}
	files := observer.AuditFiles()
	files[selfInNode] = string(self)
	for name, content := range files {
		name = filepath.Join(overlay, name)
		errs = append(errs, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(content), 0o755))
	}
	return errors.Join(errs...)
}
