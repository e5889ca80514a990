package device

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// NoteRewind says that the datastore's revisions go backwards under the pods of
// this boot. Those that watch the API are restarted once k3s is healthy.
func (d *Device) NoteRewind() error { return files.Write(d.FS, actions.RewindFile, nil, 0o644) }
