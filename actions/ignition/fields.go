package ignition

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// controlPlaneSpec is the spec of an RKE2ControlPlane.
type controlPlaneSpec struct {
	Spec
	ControlPlane
}

// specified is a resource, or a template's resource, whose spec is an S.
type specified[S any] struct {
	Spec S `json:"spec"`
}

// templated is the spec of a template for resources whose spec is an S.
type templated[S any] struct {
	Template specified[S] `json:"template"`
}

// decodeSpec reads the spec of a resource, or the one that it is a template for.
func decodeSpec[S any](r resource, d decoder) (S, error) {
	if r.Kind.template() {
		var template specified[templated[S]]
		err := r.decode(d, &template)
		return template.Spec.Template.Spec, err
	}
	var plain specified[S]
	err := r.decode(d, &plain)
	return plain.Spec, err
}

// spec reads a resource that describes a node.
func (r resource) spec() (spec Spec, warnings []string, err error) {
	d := decoder{extra: func(parent reflect.Type, e entry) error {
		switch reason, known := withoutEffect(parent, e); {
		case !known:
			return e.errorf("unknown field")
		case reason != "":
			warnings = append(warnings, inFile(r.file, e.errorf("ignored, as %s", reason)).Error())
		}
		return nil
	}}
	if r.Kind.controlPlane() {
		var both controlPlaneSpec
		both, err = decodeSpec[controlPlaneSpec](r, d)
		spec = both.Spec
		spec.ControlPlane = both.ControlPlane
	} else {
		spec, err = decodeSpec[Spec](r, d)
	}
	if err = cmp.Or(err, r.checkCommands()); err != nil {
		return Spec{}, nil, err
	}
	spec.Kind, spec.Namespace = r.Kind, r.Metadata.Namespace
	_, spec.forServer = r.Metadata.Labels["cluster.x-k8s.io/control-plane"]
	spec.template = variable().MatchString(r.Metadata.Namespace + r.Metadata.Name)
	return spec, warnings, nil
}

// checkCommands finds what Generate would, but knows the line.
func (r resource) checkCommands() error {
	lists, err := decodeSpec[struct {
		Pre  []entry `json:"preRKE2Commands"`
		Post []entry `json:"postRKE2Commands"`
	}](r, decoder{})
	for _, list := range [][]entry{lists.Pre, lists.Post} {
		commands := make([]string, len(list))
		for i, e := range list {
			err = cmp.Or(err, e.node.Decode(&commands[i]))
		}
		if _, at, mistake := parseCommands(commands); mistake != nil {
			return inFile(r.file, list[at].errorf("%v", mistake))
		}
	}
	return err
}

// withoutEffect knows the provider's fields that a Spec lacks. The reason is
// empty for those that say nothing of a node, and so need no warning.
func withoutEffect(parent reflect.Type, e entry) (reason string, known bool) {
	is := func(keys string) bool { return slices.Contains(strings.Fields(keys), e.key) }
	in := func(types ...reflect.Type) bool { return slices.Contains(types, parent) }
	agent, server := reflect.TypeFor[AgentConfig](), reflect.TypeFor[ServerConfig]()
	config, controlPlane := reflect.TypeFor[Spec](), reflect.TypeFor[controlPlaneSpec]()
	const machines = "replicas machineTemplate infrastructureRef nodeDrainTimeout rolloutStrategy remediationStrategy"
	switch {
	case e.path == e.key && is("apiVersion kind metadata status"), e.path == "spec.template.metadata",
		in(reflect.TypeFor[Reference](), reflect.TypeFor[KeyReference]()) && is("apiVersion apiGroup kind uid resourceVersion fieldPath"),
		in(controlPlane) && is(machines):
		return "", true
	case in(agent) && is("nodeAnnotations"):
		return "a node cannot register with annotations; use kubectl annotate once it has joined", true
	case in(reflect.TypeFor[UserData]()) && is("data"):
		return "it is for cloud-init", true
	case in(agent) && is("nodeName"), in(server) && is("pauseImage"),
		in(reflect.TypeFor[Process](), reflect.TypeFor[Pod]()) && fieldIndex(reflect.TypeFor[Component](), e.key) != nil:
		return "the provider does not pass it to RKE2; set it in the RKE2 config file", true
	case !in(config, controlPlane, agent, server):
		return "", false
	}
	// Kubernetes drops a field that is out of place, and the provider's own samples have some.
	switch {
	case fieldIndex(config, e.key) != nil:
		return "it belongs directly under spec", true
	case fieldIndex(controlPlane, e.key) != nil, is(machines):
		return "it belongs directly under a control plane's spec", true
	case fieldIndex(agent, e.key) != nil, is("nodeAnnotations nodeName"):
		return "it belongs under agentConfig", true
	case fieldIndex(server, e.key) != nil:
		return "it belongs under a control plane's serverConfig", true
	}
	return "", false
}
