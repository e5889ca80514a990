package device

import (
	"io"
	"io/fs"

	"github.com/nodefsm/nodefsm/actions/files"
)

// MirrorProgram is [files.Mirror] for a file too large to compare: it writes only if
// size, time or a sample differ, and keeps the mode. It passes over all but a regular file.
func (d *Device) MirrorProgram(source, target string) error {
	want, err := d.FS.Stat(source)
	if err != nil || !want.Mode().IsRegular() {
		return err
	}
	if have, err := d.FS.Stat(target); err == nil && have.Size() == want.Size() && have.ModTime().Equal(want.ModTime()) && d.looksCopied(source, target) {
		return nil
	}
	f, err := d.FS.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := files.WriteFunc(d.FS, target, want.Mode()&fs.ModePerm, func(w io.Writer) error {
		_, err := io.Copy(w, f)
		return err
	}); err != nil {
		return err
	}
	return d.FS.Chtimes(target, want.ModTime(), want.ModTime())
}

// looksCopied reads a little of both files, the first time that it is asked about the target.
func (d *Device) looksCopied(source, target string) bool {
	if _, sampled := d.sampled.Load(target); sampled {
		return true
	}
	want, _ := files.Sample(d.FS, source) // copying says what is wrong with either
	have, _ := files.Sample(d.FS, target)
	if have == want {
		d.sampled.Store(target, true)
	}
	return have == want
}
