package machine

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions/actionstest"
)

// Disks are a machine's durable volumes. Syncing one does nothing for the others.
type Disks struct {
	// Zvol holds /var/lib on a ZFS machine.
	Persist, Vault, Zvol *actionstest.Volume
}

func newDisks() Disks {
	d := Disks{actionstest.NewDisk(), actionstest.NewDisk(), actionstest.NewDisk()}
	Must(NewFiles(d.Persist).Mkdir("/vault", 0o700))
	d.Sync()
	return d
}

func (d Disks) clone() Disks { return Disks{d.Persist.Clone(), d.Vault.Clone(), d.Zvol.Clone()} }

// All lists the volumes.
func (d Disks) All() []*actionstest.Volume { return []*actionstest.Volume{d.Persist, d.Vault, d.Zvol} }

// Sync makes everything durable.
func (d Disks) Sync() {
	for _, v := range d.All() {
		v.Sync()
	}
}

// Offline returns the machine's disks mounted as a running node has them, be
// it on or off. Nothing on the machine notices changes made through it.
func (m *Machine) Offline() Files {
	f := Files{actionstest.NewFS(m.Site.NewClock(m.Now()), actionstest.NewTmpfs())}
	Must(f.MkdirAll("/var/lib", 0o755))
	Must(f.Mkdir("/persist", 0o755))
	Must(f.Mount("/persist", m.Disks.Persist))
	Must(f.Mount("/persist/vault", m.Disks.Vault))
	if m.ZFS {
		Must(f.Mount("/var/lib", m.Disks.Zvol))
	} else if f.Exists("/persist/vault/kube") {
		Must(f.Bind("/persist/vault/kube", "/var/lib"))
	}
	return f
}

// Files is a file system with the shorthands that models and tests want.
type Files struct{ *actionstest.FS }

// NewFiles returns a volume's files, for filling or reading it outside any machine.
func NewFiles(v *actionstest.Volume) Files {
	return Files{actionstest.NewFS(new(actionstest.Scheduler).NewClock(time.Unix(1_750_000_000, 0)), v)}
}

// Exists reports whether name, with links followed, exists.
func (f Files) Exists(name string) bool {
	_, err := f.Stat(name)
	return err == nil
}

// Text is Read with "" for whatever cannot be read.
func (f Files) Text(name string) string {
	text, _ := f.Read(name)
	return text
}

// Names lists a directory in order. One that cannot be read is empty.
func (f Files) Names(dir string) []string {
	file, err := f.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(0)
	return names
}

// Walk calls visit with the path of each regular file below dir, in order.
func (f Files) Walk(dir string, visit func(name string)) {
	_ = afero.Walk(f, dir, func(name string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			visit(name)
		}
		return nil
	})
}

// Write writes a file in place, as careless programs do, with no sync. It makes
// missing directories.
func (f Files) Write(name, text string, perm fs.FileMode) error {
	return f.write(name, text, os.O_TRUNC, perm)
}

// Append is Write that adds to the file.
func (f Files) Append(name, text string) error { return f.write(name, text, os.O_APPEND, 0o644) }

func (f Files) write(name, text string, flag int, perm fs.FileMode) error {
	if err := f.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := f.OpenFile(name, os.O_WRONLY|os.O_CREATE|flag, perm)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// Publish replaces a file atomically and durably, as careful programs do.
func (f Files) Publish(name, text string) error {
	staged := path.Join(path.Dir(name), "tmp123456789")
	if err := f.Write(staged, text, 0o644); err != nil {
		return err
	}
	if err := f.Sync(staged); err != nil {
		return err
	}
	if err := f.Rename(staged, name); err != nil {
		return err
	}
	return f.SyncPath(name)
}

// Sync syncs one file or directory.
func (f Files) Sync(name string) error {
	file, err := f.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// SyncPath syncs name and as many of its parents as it takes to make it durable.
func (f Files) SyncPath(name string) error {
	for at := name; at != "/" && !f.Durable(name); at = path.Dir(at) {
		if err := f.Sync(at); err != nil {
			return err
		}
	}
	return nil
}
