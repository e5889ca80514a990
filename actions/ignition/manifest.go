package ignition

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Manifest is a file of Kubernetes resources, in YAML or JSON.
type Manifest struct {
	// Name is how messages refer to the file.
	Name string
	Text []byte
}

// Choice picks one of the resources that describe a node. An empty field fits any.
type Choice struct {
	// Name is NAME, KIND/NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME.
	Name string
	Role Role
}

// ParseSpec is [Select] for one manifest that describes one kind of node.
func ParseSpec(manifest []byte) (spec Spec, warnings []string, err error) {
	return Select(Choice{}, Manifest{Text: manifest})
}

// Select reads the resource that fits the choice, and what it needs of the
// others: its Cluster, control plane, release, Secrets and ConfigMaps. If not
// exactly one fits, the error lists the candidates. The warnings name fields
// that have no effect. A field that the provider does not have is an error.
func Select(choice Choice, manifests ...Manifest) (spec Spec, warnings []string, err error) {
	var all resources
	for _, m := range manifests {
		if err := all.read(m); err != nil {
			return Spec{}, nil, inFile(m.Name, err)
		}
	}
	chosen, err := all.choose(choice)
	if err != nil {
		return Spec{}, nil, err
	}
	if spec, warnings, err = chosen.spec(); err != nil {
		return Spec{}, nil, err
	}
	doubts, err := all.complete(&spec, chosen)
	if err != nil {
		return Spec{}, nil, err
	}
	return spec, append(warnings, doubts...), nil
}

func (k Kind) controlPlane() bool { return k == RKE2ControlPlane || k == RKE2ControlPlaneTemplate }

func (k Kind) template() bool { return k == RKE2ConfigTemplate || k == RKE2ControlPlaneTemplate }

func (k Kind) describesNode() bool { return k == RKE2Config || k.controlPlane() || k.template() }

// allows reports whether a resource of this kind can be for the role. The
// provider makes an RKE2Config for every machine, so that one can be for any.
func (k Kind) allows(role Role) bool {
	return role == "" || k == "" || k == RKE2Config || k.controlPlane() == (role != Worker)
}

// resource is one document of a manifest. All but its head is decoded on demand,
// so that a mistake in a resource that is not needed stops nothing.
type resource struct {
	APIVersion string `json:"apiVersion"`
	Kind       Kind   `json:"kind"`
	Metadata   struct {
		Reference
		Labels map[string]entry `json:"labels"`
	} `json:"metadata"`

	file string
	root entry
	tags tags
}

type resources []resource

func inFile(name string, err error) error {
	if name == "" || err == nil {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

func (all *resources) read(m Manifest) error {
	if len(m.Text) > MaxInput {
		return fmt.Errorf("larger than the limit of %d bytes", MaxInput)
	}
	empty, tags := true, findTags(m.Text)
	for documents := yaml.NewDecoder(bytes.NewReader(m.Text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) && empty {
			return errors.New("is empty")
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return explainYAML(m.Text, err)
		}
		if top := document.Content[0]; top.Tag != "!!null" {
			empty = false
			if err := all.add(resource{file: m.Name, root: entry{node: top}, tags: tags}); err != nil {
				return err
			}
		}
	}
}

// add takes a resource, or the items of a list such as kubectl prints.
func (all *resources) add(r resource) error {
	if r.root.node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: want a mapping of keys to values", r.root.node.Line)
	}
	var list struct {
		Items []entry `json:"items"`
	}
	err := decoder{}.decode(r.root, reflect.ValueOf(&r).Elem())
	if err == nil && r.root.path == "" && strings.HasSuffix(string(r.Kind), "List") {
		err = decoder{}.decode(r.root, reflect.ValueOf(&list).Elem())
	}
	for _, kind := range []Kind{RKE2Config, RKE2ConfigTemplate, RKE2ControlPlane, RKE2ControlPlaneTemplate, "Cluster", secret, configMap} {
		if r.Kind != kind && strings.EqualFold(string(r.Kind), string(kind)) {
			return fmt.Errorf("line %d: kind is %q, want %s", r.root.node.Line, r.Kind, kind)
		}
	}
	*all = append(*all, r)
	for _, item := range list.Items {
		err = cmp.Or(err, all.add(resource{file: r.file, root: item, tags: r.tags}))
	}
	return err
}

// decode fills the struct that into points at.
func (r resource) decode(d decoder, into any) error {
	if err := r.tags.check(r.root.node); err != nil {
		return inFile(r.file, err)
	}
	return inFile(r.file, d.decode(entry{node: r.root.node}, reflect.ValueOf(into).Elem()))
}

// names are the ways to choose the resource, from the shortest.
func (r resource) names() []string {
	kind, m := string(r.Kind), r.Metadata
	return []string{m.Name, kind + "/" + m.Name, m.Namespace + "/" + m.Name, kind + "/" + m.Namespace + "/" + m.Name}
}

func (all resources) filter(keep func(resource) bool) resources {
	return slices.DeleteFunc(slices.Clone(all), func(r resource) bool { return !keep(r) })
}

func (all resources) choose(c Choice) (resource, error) {
	candidates := all.filter(func(r resource) bool { return r.Kind.describesNode() })
	fitting := candidates.filter(func(r resource) bool {
		return r.Kind.allows(c.Role) && (c.Name == "" || slices.Contains(r.names(), c.Name))
	})
	const kinds = "RKE2Config, RKE2ConfigTemplate, RKE2ControlPlane or RKE2ControlPlaneTemplate"
	switch {
	case len(fitting) == 1:
		return fitting[0], nil
	case len(fitting) > 1:
		return resource{}, fmt.Errorf("several resources describe a node; choose one with --name:%s", fitting.list())
	case len(candidates) > 0:
		var wanted []string
		if c.Name != "" {
			wanted = append(wanted, fmt.Sprintf("the name %q", c.Name))
		}
		if c.Role != "" {
			wanted = append(wanted, fmt.Sprintf("the role %s", c.Role))
		}
		return resource{}, fmt.Errorf("no resource fits %s; the input has:%s", strings.Join(wanted, " and "), candidates.list())
	case len(all) == 1:
		return resource{}, inFile(all[0].file, fmt.Errorf("kind is %q, want %s", all[0].Kind, kinds))
	}
	return resource{}, fmt.Errorf("the input has no %s", kinds)
}

// list gives each resource a line, under the shortest name that only it has.
func (all resources) list() string {
	uses := map[string]int{"": len(all) + 1}
	for _, r := range all {
		for _, name := range r.names() {
			uses[name]++
		}
	}
	var lines strings.Builder
	for _, r := range all {
		name := slices.MinFunc(r.names(), func(a, b string) int { return cmp.Compare(uses[a], uses[b]) })
		fmt.Fprintf(&lines, "\n  %s (%s, %s)", name, r.Kind, strings.TrimSpace(fmt.Sprint(r.file, " line ", r.root.node.Line)))
	}
	return lines.String()
}
