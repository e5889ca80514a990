package system

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

// identity tells a daemon's first process from every other that ever has its
// PID. That process leads a session and a process group of the same number.
type identity struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started"`
	Boot    string `json:"boot"`
}

func bootID() (string, error) {
	id, err := os.ReadFile(actions.BootIDFile)
	return string(bytes.TrimSpace(id)), err
}

func identify(pid int) (identity, error) {
	p, err := readProc(pid)
	if err != nil {
		return identity{}, err
	}
	boot, err := bootID()
	return identity{PID: pid, Started: p.started, Boot: boot}, err
}

// loadIdentity returns the zero identity, which has no members, unless the file
// holds one from this boot.
func loadIdentity(file string) (identity, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return identity{}, nil
	}
	if err != nil {
		return identity{}, err
	}
	boot, err := bootID()
	var id identity
	if err != nil || json.Unmarshal(data, &id) != nil || id.Boot != boot {
		return identity{}, err
	}
	return id, nil
}

// save needs neither a sync nor a rename: a power cut ends the daemon too, and
// the program does not run unless save has returned.
func (id identity) save(file string) error {
	data, err := json.Marshal(id)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

func (id identity) leader() proc { return proc{pid: id.PID, started: id.Started} }

// members returns what is alive of the daemon's process group, oldest first.
func (id identity) members() ([]proc, error) {
	if id.PID <= 1 {
		return nil, nil // as groups, kill(2) takes these for ours and for everyone
	}
	// The kernel reuses a PID only when the group of that number is empty.
	if p, err := readProc(id.PID); err == nil && p.started != id.Started {
		return nil, nil
	}
	members, err := groupMembers(id.PID)
	return slices.DeleteFunc(members, func(p proc) bool {
		return p.session != id.PID || p.started < id.Started
	}), err
}
