//go:build lab

// Command bench measures noderunner against a floor in the lab, and prints the
// table of docs/performance.md. `make bench` runs it.
//
// It copies itself into the node, where it plays the floor and the observer.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/floor"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/observer"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

// selfInNode is where the overlay puts this program. It plays a part nowhere else.
const selfInNode = "/opt/bench/bench"

// patience bounds one observation.
const patience = 15 * time.Minute

// part is something that this program does in a node.
type part string

const (
	floorBlank     part = "floor-blank"
	floorInstalled part = "floor-installed"
	firstBoot      part = "first-boot"
	inventory      part = "inventory"
	reboot         part = "reboot"
	ready          part = "ready"
	backUp         part = "back-up"
	kill           part = "kill"
	restart        part = "restart"
	update         part = "update"
	convert        part = "convert"
	idle           part = "idle"
	crowd          part = "crowd"
)

func main() {
	log.SetFlags(log.Ltime)
	var b bench
	flag.IntVar(&b.runs, "runs", 5, "how many times to run each driver")
	flag.StringVar(&b.bin, "bin", "bin", "`directory` with nodelab and noderunner")
	flag.StringVar(&b.rootfs, "overlay", "", "`directory` to copy over the node's root, such as EVE's manifests")
	page := flag.String("update", "", "Markdown `file` in which to replace the table")
	flag.Parse()

	var err error
	switch self, _ := os.Executable(); {
	case self == selfInNode:
		err = part(flag.Arg(0)).play()
	case flag.NArg() > 0 || b.runs < 1:
		flag.Usage()
		os.Exit(2)
	default:
		err = b.report(*page)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) report(page string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	machine := describeMachine()
	if err := b.measure(ctx); err != nil {
		return err
	}
	table := b.markdown(machine)
	fmt.Print(table)
	if page == "" {
		return nil
	}
	return replaceTable(page, table)
}

func (p part) play() error {
	if _, err := os.Stat(standin.ToolsDir); err != nil {
		return fmt.Errorf("this runs only in a lab node: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	switch p {
	case floorBlank, floorInstalled:
		return floor.Run(ctx, p == floorBlank)
	case firstBoot:
		return answer(observer.FirstBoot(ctx))
	case inventory:
		return answer(observer.Inventory(ctx))
	case reboot:
		return answer(observer.Reboot(ctx))
	case ready:
		return answer(observer.Ready(ctx))
	case backUp:
		return answer(observer.BackUp(ctx))
	case kill:
		return answer(observer.Kill(ctx))
	case restart:
		return answer(observer.Restart(ctx))
	case update:
		return answer(observer.Update(ctx))
	case convert:
		return answer(observer.Convert(ctx))
	case idle:
		return answer(observer.Idle(ctx))
	case crowd:
		return answer(observer.Crowd(ctx))
	}
	return fmt.Errorf("no part %q", p)
}

func answer[T any](value T, err error) error {
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(value))
}
