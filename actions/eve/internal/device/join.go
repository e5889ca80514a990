package device

import (
	"encoding/json"
	"errors"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// laterGeneration is the first that EVE applied after moving its topics to /run.
const laterGeneration = 3

// topicRoom is more than pillar needs to publish a topic.
const topicRoom = 1 << 20

// Wish returns what the controller wants now, as [pillar.ReadJoin] does.
func (d *Device) Wish() (pillar.Join, error) {
	saved, savedErr := d.SavedJoin() // an unusable one has no ID
	wish, err := d.wish(saved)
	if err == nil && wish.ID == "" && actions.RemedyOf(savedErr) == actions.DiskFailing {
		return wish, savedErr // it says whether topics that are missing mean "no cluster"
	}
	return wish, err
}

func (d *Device) wish(saved pillar.Join) (pillar.Join, error) {
	if saved.ID == "" {
		saved.Later = d.Has(ClusterMode) && (d.Since(April) || d.Number(AppliedVersion) >= laterGeneration)
	}
	join, err := pillar.ReadJoin(d.FS, saved.Later)
	if err == nil && join.ID == "" && d.Memory().Committed {
		if lacking := d.configHeldBack(); lacking != "" {
			return join, input.Pending(lacking + ", without which pillar cannot publish a cluster")
		}
	}
	return join, err
}

// configHeldBack says what pillar lacks if "no cluster" rests on a missing file that it could not write.
func (d *Device) configHeldBack() string {
	if d.Copied || files.Present(d.FS, actions.ClusterConfigTopic) || files.Present(d.FS, actions.LaterClusterConfigTopic) {
		return ""
	}
	_, unread := files.Read(d.FS, pillar.NodeInfoTopic, topicRoom)
	switch space, err := d.FS.Space("/persist"); {
	case err != nil, space.ReadOnly, errors.Is(unread, syscall.EIO):
		return "the disk of /persist to work again"
	case space.Free < topicRoom:
		return "room in /persist (no space left)"
	}
	return ""
}

// SavedJoin returns the join parameters that are kept for when pillar's are gone.
func (d *Device) SavedJoin() (pillar.Join, error) {
	return input.ReadJSON[pillar.Join](d.FS, JoinFile)
}

// SaveJoin replaces them.
func (d *Device) SaveJoin(join pillar.Join) error {
	content, err := json.Marshal(join)
	if err != nil {
		return err
	}
	if err := files.Update(d.FS, JoinFile, content, 0o600); err != nil {
		return err
	}
	return d.Note(JoinedID, string(join.ID))
}

// Join returns the parameters of the cluster that the node is in or entering:
// pillar's if they are for that cluster, else the saved ones.
func (d *Device) Join() (pillar.Join, error) {
	memory := d.Memory()
	saved, _ := d.SavedJoin() // an unusable one has no ID
	wish, err := d.wish(saved)
	if saved.ID != memory.Cluster.ID {
		saved = pillar.Join{}
	}
	switch {
	case wish.ID != "" && (wish.ID == memory.Cluster.ID || memory.Cluster.ID == ""):
		if saved.ID != "" && memory.JoinedAs.IsValid() {
			wish.Token = saved.Token // until the datastore has the other
		}
		return wish, nil
	case saved.ID != "":
		return saved, nil
	case err == nil:
		err = errors.New("the controller does not want this node in its cluster")
	}
	return pillar.Join{}, err
}

// RotationFile holds both tokens, from before the first step of a rotation until that is known to be whole.
const RotationFile = OwnDir + "/rotation.json"
