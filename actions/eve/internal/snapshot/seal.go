package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// A snapshot holds a seal, which lists its files with their checksums. One that
// was taken without gets a lateSeal, which says nothing of the time before.
const (
	ownSeal   = device.OwnDir + "/seal.json"
	lateSeal  = device.OwnDir + "/seal-late.json"
	sealLimit = 64 << 20
)

// ErrDamaged says that a snapshot is not as it was taken. Any other error in
// checking one means that this is not known.
var ErrDamaged = errors.New("the snapshot is damaged")

// seal describes each file by its name within the snapshot.
type seal map[string]string

// Seals lists the files by which a snapshot is sealed, as they are named in /var/lib.
func Seals() []string { return []string{ownSeal, lateSeal} }

// Proven reports whether the snapshot was sealed when it was taken from a working k3s.
func (s Snapshot) Proven(fsys actions.FS) bool { return files.Present(fsys, s.CopyOf(ownSeal)) }

// Verify reads all of the snapshot and compares it with its seal, if it has one.
func (s Snapshot) Verify(ctx context.Context, fsys actions.FS) (sealed bool, err error) {
	for _, name := range Seals() {
		content, err := files.Read(fsys, s.CopyOf(name), sealLimit)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil && !errors.Is(err, files.ErrTooLarge) {
			return true, err
		}
		var want seal
		if json.Unmarshal(content, &want) != nil {
			return true, fmt.Errorf("%w: %s is not valid", ErrDamaged, s.CopyOf(name))
		}
		have, err := s.describe(ctx, fsys)
		if err != nil {
			return true, err
		}
		return true, s.compare(want, have)
	}
	return false, nil
}

func (s Snapshot) compare(want, have seal) error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(have))) {
		switch {
		case have[name] == want[name]:
		case have[name] == "":
			return fmt.Errorf("%w: %s is missing", ErrDamaged, s.Dir+name)
		case want[name] == "":
			return fmt.Errorf("%w: %s does not belong to it", ErrDamaged, s.Dir+name)
		default:
			return fmt.Errorf("%w: %s has changed", ErrDamaged, s.Dir+name)
		}
	}
	return nil
}

// seal writes one of the [Seals].
func (s Snapshot) seal(ctx context.Context, fsys actions.FS, name string) error {
	described, err := s.describe(ctx, fsys)
	if err != nil {
		return err
	}
	content, err := json.Marshal(described)
	if err != nil {
		return err
	}
	return files.Write(fsys, s.CopyOf(name), content, 0o600)
}

func (s Snapshot) describe(ctx context.Context, fsys actions.FS) (seal, error) {
	described := seal{}
	return described, files.Walk(fsys, s.Dir, func(name string, info fs.FileInfo) (err error) {
		within := strings.ToValidUTF8(strings.TrimPrefix(name, s.Dir), "?")
		switch live := device.VarLib + within; {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case info.IsDir(), strings.HasPrefix(live, device.OwnDir+"/") && strings.Contains(live, "seal"): // a seal, or its draft
		case info.Mode().IsRegular():
			var sum string
			sum, err = files.Checksum(fsys, name)
			described[within] = fmt.Sprintf("%o %s", info.Mode().Perm(), sum)
		case info.Mode().Type() == fs.ModeSymlink:
			described[within], err = fsys.Readlink(name)
		}
		return err
	})
}
