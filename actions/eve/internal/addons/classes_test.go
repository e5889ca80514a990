package addons

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions/actionstest"
)

const plainClass, selectingClass, otherClass = `{"replicas": "1"}`, `{"replicas": "1", "selector": "default"}`, `{"replicas": "2"}`

// shipClass starts the runner on an image with this KubeVirt and these parameters of its class.
func (r *rig) shipClass(kubeVirt, parameters string) {
	r.write(storageClassesFile, doc(classKind, "lh-sc-rep1", "parameters: "+parameters))
	r.ship(kubeVirt, "")
}

// installClass leaves what k3s makes of an image's class. As in the API, it cannot be changed.
func (r *rig) installClass(kubeVirt, parameters string) {
	r.shipClass(kubeVirt, parameters)
	r.install()
	class := named(classKind, "lh-sc-rep1")
	r.put(class, `{"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate", "parameters": `+parameters+`}`)
	r.onCall = func(c actionstest.Call) error {
		return map[bool]error{true: errors.New("updates to parameters are forbidden")}[c.Verb == "apply" && c.Ref == class && r.has(class)]
	}
}

func (r *rig) classParameters() string { return r.field(named(classKind, "lh-sc-rep1"), "parameters") }

func TestStorageClasses_ANewerImageReplacesThem(t *testing.T) {
	for _, c := range []struct {
		kubeVirt, parameters string
		byScript             bool
	}{{"v1.7.3", selectingClass, true}, {"v1.6.0", selectingClass, false}, {"v1.7.3", otherClass, false}} {
		withRig(t, func(r *rig) {
			if r.installClass("v1.6.0", plainClass); !c.byScript {
				assert.NotContains(t, r.do((*Steps).KeepStorageManifests), "delete StorageClass lh-sc-rep1")
			}
			r.shipClass(c.kubeVirt, c.parameters)
			r.do((*Steps).KeepStorageManifests)
			assert.JSONEq(t, c.parameters, r.classParameters(), c)
			newer := r.text(storageClassesFile)
			assert.Equal(t, newer, r.text(deployed(storageClassesFile)), c)
			assert.Empty(t, r.do((*Steps).KeepStorageManifests), c)

			r.shipClass("v1.6.0", plainClass)
			assert.Empty(t, r.do((*Steps).KeepStorageManifests), "after a roll-back")
		})
	}
}

func TestStorageClasses_AnOlderMemberKeepsItsOwnFromK3s(t *testing.T) {
	withRig(t, func(r *rig) {
		r.installClass("v1.6.0", plainClass)
		r.put(named(classKind, "lh-sc-rep1"), `{"parameters": `+selectingClass+`}`)
		r.do((*Steps).KeepStorageManifests)
		assert.JSONEq(t, selectingClass, r.classParameters())
		assert.Empty(t, r.text(deployed(storageClassesFile)))
		assert.Empty(t, r.do((*Steps).KeepStorageManifests))
	})
}

func TestStorageClasses_AReplacementResumes(t *testing.T) {
	checkResumable(t, func(r *rig) {
		r.installClass("v1.6.0", plainClass)
		r.shipClass("v1.7.3", selectingClass)
	}, (*Steps).KeepStorageManifests)
}
