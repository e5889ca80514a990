package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	addonKind kube.Kind = "k3s.cattle.io/v1/Addon"
	// objectsAnnotation lists, on an Addon, the objects that its file last held.
	objectsAnnotation = "addon.k3s.cattle.io/objects"

	addonDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: addons.k3s.cattle.io}
spec:
  group: k3s.cattle.io
  scope: Namespaced
  names: {plural: addons, kind: Addon}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`
	// localStorage is the only one of k3s's packaged components that the stand-in has.
	localStorage = `apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-path}
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
`
)

// deployer applies the manifests directory.
type deployer struct {
	api    *kube.Client
	config config
	// applied holds the checksum of each file that this run has applied.
	applied map[string]string
}

func (d *deployer) scan(ctx context.Context) error {
	if d.applied == nil {
		if err := errors.Join(d.define(ctx), d.stage()); err != nil {
			return err
		}
		d.applied = map[string]string{}
	}
	var errs []error
	err := filepath.WalkDir(manifestsDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name, _, _ := strings.Cut(entry.Name(), ".")
		if name == "" || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
			return nil
		}
		if d.config.disables(name) {
			err = d.disable(ctx, name, path)
		} else if !exists(path + ".skip") {
			err = d.deploy(ctx, name, path)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("failed to process %s: %w", path, err))
		}
		return nil
	})
	return errors.Join(append(errs, err)...)
}

// define returns once Addons are served, so that the first files of a scan do
// not fail while later ones succeed.
func (d *deployer) define(ctx context.Context) error {
	if err := errors.Join(d.api.Ensure(ctx, addonDefinition), d.api.Ensure(ctx, controllerRole), d.api.Ensure(ctx, controllerBinding)); err != nil {
		return err
	}
	return kube.Until(ctx, 20*time.Millisecond, waiting("Waiting for CRD addons.k3s.cattle.io"), func(ctx context.Context) error {
		_, err := d.api.List(ctx, addonKind, "kube-system", "")
		return err
	})
}

func (d *deployer) stage() error {
	if d.config.disables("local-storage") {
		return os.MkdirAll(manifestsDir, 0o700)
	}
	return write(manifestsDir+"/local-storage.yaml", []byte(localStorage))
}

// deploy applies a file that has changed. Its Addon exists even if that fails.
func (d *deployer) deploy(ctx context.Context, name, path string) error {
	data, err := os.ReadFile(path)
	checksum := fmt.Sprintf("%x", sha256.Sum256(data))
	if err != nil || d.applied[path] == checksum {
		return err
	}
	err = d.api.Ensure(ctx, fmt.Sprintf("{apiVersion: k3s.cattle.io/v1, kind: Addon, metadata: {name: %q, namespace: kube-system}}", name))
	if err != nil {
		return err
	}
	manifests, err := splitDocuments(data)
	if err != nil {
		return err
	}
	var objects []kube.Ref
	for _, manifest := range manifests {
		ref, _ := kube.Identify(manifest) // Apply gives the same error
		objects, err = append(objects, ref), errors.Join(err, d.api.Apply(ctx, manifest))
	}
	if err != nil {
		return err
	}
	list, err := json.Marshal(objects)
	if err := errors.Join(err, d.prune(ctx, name, objects)); err != nil {
		return err
	}
	err = d.api.Patch(ctx, addonKind.In("kube-system", name),
		fmt.Sprintf("{metadata: {annotations: {%s: %q}}, spec: {source: %q, checksum: %q}}", objectsAnnotation, list, path, checksum))
	if err == nil {
		d.applied[path] = checksum
	}
	return err
}

// prune deletes the objects of an Addon that are not to be kept.
func (d *deployer) prune(ctx context.Context, name string, keep []kube.Ref) error {
	addon, err := d.api.Get(ctx, addonKind.In("kube-system", name))
	if err != nil {
		return err
	}
	var objects []kube.Ref
	err = json.Unmarshal([]byte(cmp.Or(addon.Metadata.Annotations[objectsAnnotation], "[]")), &objects)
	for _, ref := range objects {
		if !slices.Contains(keep, ref) {
			err = errors.Join(err, d.api.Delete(ctx, ref))
		}
	}
	return err
}

func (d *deployer) disable(ctx context.Context, name, path string) error {
	if err := d.prune(ctx, name, nil); err != nil && !errors.Is(err, kube.ErrNotFound) {
		return err
	}
	if err := d.api.Delete(ctx, addonKind.In("kube-system", name)); err != nil {
		return err
	}
	return os.Remove(path)
}

func splitDocuments(data []byte) ([]string, error) {
	var documents []string
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if document.Content[0].Tag == "!!null" {
			continue
		}
		text, err := yaml.Marshal(&document)
		if err != nil {
			return nil, err
		}
		documents = append(documents, string(text))
	}
}
