package addons

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// imageStamp is the annotation that dates the newest image known to hold a class.
// As for the generation, an image is as old as its KubeVirt.
const imageStamp = "nodefsm.github.io/image-kubevirt"

// storageClass has the fields that cannot be changed.
type storageClass struct {
	kube.Object
	Provisioner, ReclaimPolicy, VolumeBindingMode string
	Parameters                                    map[string]string
}

// equals allows for the API's defaults.
func (c storageClass) equals(other storageClass) bool {
	modes := func(c storageClass) [3]string {
		return [3]string{c.Provisioner, cmp.Or(c.ReclaimPolicy, "Delete"), cmp.Or(c.VolumeBindingMode, "Immediate")}
	}
	return modes(c) == modes(other) && maps.Equal(c.Parameters, other.Parameters)
}

// extends reports whether c has all of the other's parameters, and more.
func (c storageClass) extends(other storageClass) bool {
	both := map[string]string{}
	maps.Copy(both, c.Parameters)
	maps.Copy(both, other.Parameters)
	return len(c.Parameters) > len(other.Parameters) && maps.Equal(both, c.Parameters)
}

// keepStorageClasses replaces the classes that an older image has made. k3s would
// only patch them, be refused, and try again every 15 s. For the same reason it is
// left with no manifest that a newer class contradicts.
func (s *Steps) keepStorageClasses(ctx context.Context) error {
	shipped, err := s.read(storageClassesFile)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	var newer []storageClass
	for _, item := range shipped {
		if item.Kind != kube.StorageClass {
			continue
		}
		if live, yields, err := s.keepStorageClass(ctx, item); err != nil {
			return err
		} else if yields {
			newer = append(newer, live)
		}
	}
	if len(newer) == 0 {
		return s.deploy(storageClassesFile)
	}
	handed, _ := s.read(deployed(storageClassesFile)) // k3s cannot apply what cannot be read
	if slices.ContainsFunc(handed, func(item kube.Item) bool {
		var class storageClass
		return json.Unmarshal(item.JSON, &class) == nil &&
			slices.ContainsFunc(newer, func(live storageClass) bool { return live.Name == class.Name && !live.equals(class) })
	}) {
		return files.Remove(s.d.FS, deployed(storageClassesFile))
	}
	return nil
}

// keepStorageClass reports whether the image's class yields to a different one.
// Of two whose images cannot be told apart, the newer is the one that adds parameters.
func (s *Steps) keepStorageClass(ctx context.Context, item kube.Item) (live storageClass, yields bool, err error) {
	var own storageClass
	if err := json.Unmarshal(item.JSON, &own); err != nil {
		return live, false, fmt.Errorf("%s: %v: %w", storageClassesFile, item.Ref, err)
	}
	live, err = kube.Get[storageClass](ctx, s.api(), item.Ref)
	image, stamped := s.d.Shipped().KubeVirt, live.Annotations[imageStamp]
	switch age := compare(stamped, image); {
	case errors.Is(err, actions.ErrNotFound): // as after a cut in the middle of a replacement
	case err != nil:
		return live, false, err
	case own.equals(live):
		if stamped == "" || age == behind {
			err = kube.Set(ctx, s.d.Kubernetes, item.Ref, image, "metadata", "annotations", imageStamp)
		}
		return live, false, err
	case age == ahead, age == level && !own.extends(live):
		return live, true, nil
	default:
		if err := kube.Delete(ctx, s.d.Kubernetes, item.Ref); err != nil {
			return live, false, err
		}
	}
	if item, err = item.With(image, "metadata", "annotations", imageStamp); err == nil {
		err = s.d.Kubernetes.Apply(ctx, item.Ref, item.JSON)
	}
	return live, false, err
}
