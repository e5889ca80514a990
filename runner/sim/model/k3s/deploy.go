package k3s

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const deployScan = 15 * time.Second

// startDeploying writes the packaged manifests and begins to apply the directory.
func (s *Server) startDeploying() error {
	for _, packaged := range [][2]string{
		{"coredns", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: coredns, namespace: kube-system}}\n"},
		{"local-storage", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local-path}, provisioner: rancher.io/local-path}\n"},
	} {
		if err := s.Write(ManifestsDir+"/"+packaged[0]+".yaml", packaged[1], 0o600); err != nil {
			return err
		}
	}
	applied := map[string]string{}
	var scan func()
	scan = func() {
		if s.Ready() == nil {
			s.Walk(ManifestsDir, func(file string) { s.deploy(file, applied) })
		}
		s.After(deployScan, scan)
	}
	scan()
	return nil
}

// deploy applies one file if it has changed. Its Addon owns nothing: removing
// the file or the Addon deletes no object.
func (s *Server) deploy(file string, applied map[string]string) {
	name, _, _ := strings.Cut(path.Base(file), ".")
	if name == "" || !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(file)) {
		return
	}
	d, addon := s.Datastore, kube.Ref(kube.Addon, "kube-system/"+name)
	if s.Config.Disables(name) {
		d.prune(addon, nil)
		d.Remove(addon)
		_ = s.Remove(file)
		return
	}
	text, err := s.Read(file)
	if last, seen := applied[file]; err != nil || seen && last == text || s.Exists(file+".skip") {
		return
	}
	d.Create(addon, noOwner(), kube.At(file, "spec", "source"))
	objects, err := s.fleet.cache.manifests.get(text, kube.Parse)
	var refs []any
	for _, o := range objects {
		if err == nil {
			err = d.Apply(o.Ref, o.Doc)
			refs = append(refs, string(o.Kind)+" "+path.Join(o.Namespace, o.Name))
		}
	}
	if err != nil {
		s.log("error", "Failed to process config: failed to process "+file+": "+err.Error())
		return
	}
	d.prune(addon, refs)
	applied[file] = text
}

// prune deletes the objects that an Addon's file held and holds no longer.
func (d *Datastore) prune(addon actions.Ref, kept []any) {
	for _, entry := range kube.Field[[]any](d.Get(addon), "status", "objects") {
		if !slices.Contains(kept, entry) {
			kind, name, _ := strings.Cut(entry.(string), " ")
			_ = d.Delete(kube.Ref(actions.Kind(kind), name))
		}
	}
	_ = d.Patch(addon, kube.At(kept, "status", "objects"))
}
