//go:build linux

// Command updater installs firmware into the spare of two slots, and goes back
// to the other if the new one does not work.
package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/command"
)

const (
	incoming = "/firmware/incoming" // an image that is on offer
	active   = "/firmware/active"   // a link to the slot in use, a or b
	limit    = 64 << 20

	offered fsm.Flag = "offered"
)

// memory is stored with the state.
type memory struct {
	// Good is the slot that last worked.
	Good int `json:"good"`
}

// device is what the actions run on.
type device struct {
	disk  actions.FS
	store *runner.Store[memory]
}

func slot(n int) string { return []string{"/firmware/a", "/firmware/b"}[n] }

func (d device) good() string  { return slot(d.store.Record().Payload.Good) }
func (d device) spare() string { return slot(1 - d.store.Record().Payload.Good) }

func (d device) write(context.Context) error {
	return files.Mirror(d.disk, incoming, d.spare(), limit, 0o644)
}

func (d device) activate(context.Context) error { return files.Link(d.disk, d.spare(), active) }
func (d device) rollBack(context.Context) error { return files.Link(d.disk, d.good(), active) }
func (d device) discard(context.Context) error  { return files.Remove(d.disk, incoming) }

// verify stands where a real device would run its self-test.
func (d device) verify(context.Context) error {
	image, err := files.Read(d.disk, active, limit)
	if err == nil && !bytes.HasPrefix(image, []byte("good")) {
		err = errors.New("the firmware fails its self-test")
	}
	return err
}

func machine() *fsm.Machine[device] {
	b := fsm.New[device]("updater", "idle")
	b.State("idle").Resting().Resumable().Doc("Wait for an image.").
		On(fsm.Changed).If(offered.Yes()).To("write")

	b.State("update").Resumable().Retry(time.Second, time.Minute).Doc("Change to the offered image.")
	b.State("write").In("update").Do(device.write).Doc("Copy the image to the spare slot.").
		On(fsm.Done).To("activate").
		On(fsm.Changed).If(offered.No()).To("idle")
	b.State("activate").In("update").Do(device.activate).Doc("Point the link at the spare slot.").
		On(fsm.Done).To("verify")
	b.State("verify").In("update").Do(device.verify).Doc("Test the new firmware.").
		On(fsm.Done).To("keep").
		On(fsm.Failed).To("roll-back")
	b.State("keep").In("update").Doc("Take the new slot as the good one.").
		With(runner.Stores[memory](func(m *memory) { m.Good = 1 - m.Good })).
		On(fsm.Changed).To("discard")
	b.State("roll-back").In("update").Do(device.rollBack).Doc("Point the link at the good slot.").
		On(fsm.Done).To("discard")
	b.State("discard").In("update").Do(device.discard).Doc("Delete the offered image.").
		On(fsm.Done).To("idle")
	return b.MustBuild()
}

func updater() runner.Program[device, memory] {
	return runner.Program[device, memory]{
		Machine: machine(),
		Open:    func(host actions.Host, store *runner.Store[memory]) device { return device{host.FS, store} },
		Observe: func(d device, facts fsm.Facts) { fsm.SetFlag(facts, offered, files.Present(d.disk, incoming)) },
		Inputs:  []string{incoming},
	}
}

func main() { os.Exit(command.Main(updater())) }
