package machine

import (
	"io/fs"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
)

// SavedFile is one name on a volume, in a form that can be stored.
type SavedFile struct {
	Name    string      `json:"name"`
	Mode    fs.FileMode `json:"mode"`
	ModTime time.Time   `json:"time"`
	// Text is the key of a file's content or of a symbolic link's target.
	Text int `json:"text,omitempty"`
	// SameAs is an earlier name of the same file.
	SameAs string `json:"sameAs,omitempty"`
}

// Save lists a volume's files, parents first. keep stores a text and returns its key.
func Save(v *actionstest.Volume, keep func(string) int) (saved []SavedFile, err error) {
	f, names := NewFiles(v), map[uint64]string{}
	err = afero.Walk(f, "/", func(name string, _ fs.FileInfo, err error) error {
		if err != nil || name == "/" {
			return err
		}
		inode, err := f.Inode(name)
		if err != nil {
			return err
		}
		var text string
		file := SavedFile{Name: name, Mode: inode.Mode, ModTime: inode.ModTime, SameAs: names[inode.Number]}
		switch names[inode.Number] = name; {
		case inode.Mode.IsRegular():
			text, err = f.Read(name)
		case inode.Mode&fs.ModeSymlink != 0:
			text, err = f.Readlink(name)
		}
		file.Text = keep(text)
		saved = append(saved, file)
		return err
	})
	return saved, err
}

// Load puts saved files on a blank volume, durably. It takes their texts by key.
func Load(v *actionstest.Volume, saved []SavedFile, texts []string) error {
	f := NewFiles(v)
	for _, file := range saved {
		var err error
		switch {
		case file.SameAs != "":
			err = f.Link(file.SameAs, file.Name)
		case file.Mode.IsDir():
			err = f.MkdirAll(file.Name, file.Mode)
		case file.Mode.IsRegular():
			err = f.Write(file.Name, texts[file.Text], file.Mode)
		case file.Mode&fs.ModeSymlink != 0:
			err = f.Symlink(texts[file.Text], file.Name)
		default:
			err = f.Mknod(file.Name, file.Mode, 0)
		}
		if err != nil {
			return err
		}
	}
	for _, file := range saved { // only now, since a new name changes its directory's time
		if err := f.SetInode(file.Name, actions.Inode{Mode: file.Mode, ModTime: file.ModTime}); err != nil {
			return err
		}
	}
	v.Sync()
	return nil
}
