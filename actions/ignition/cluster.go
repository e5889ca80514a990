package ignition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Cluster is what a node takes from Cluster API's Cluster.
type Cluster struct {
	// Name is that of the Cluster. The Secret NAME-token holds its token.
	Name string
	// Endpoint is the host of the control plane's endpoint.
	Endpoint string
	// Pods and Services are CIDR blocks.
	Pods, Services []string
}

// These are the parts of Cluster API's resources that are read.
type (
	link struct {
		Kind Kind `json:"kind"`
		Reference
	}
	cidrs struct {
		Blocks []string `json:"cidrBlocks"`
	}
	endpointSpec struct {
		Endpoint struct {
			Host string `json:"host"`
		} `json:"controlPlaneEndpoint"`
	}
	clusterSpec struct {
		Network struct {
			Pods     cidrs `json:"pods"`
			Services cidrs `json:"services"`
		} `json:"clusterNetwork"`
		ControlPlane   link `json:"controlPlaneRef"`
		Infrastructure link `json:"infrastructureRef"`
		Topology       struct {
			Version string `json:"version"`
		} `json:"topology"`
	}
	machineSpec struct {
		ClusterName string `json:"clusterName"`
		Version     string `json:"version"`
		Bootstrap   struct {
			Config link `json:"configRef"`
		} `json:"bootstrap"`
		// Template is set in what makes machines, such as a MachineDeployment.
		Template *specified[machineSpec] `json:"template"`
	}
	classSpec struct {
		Patches []struct {
			Definitions []struct {
				Selector link `json:"selector"`
			} `json:"definitions"`
		} `json:"patches"`
	}
)

// leadsTo reports whether the link, in the resource from, names the resource to.
func (l link) leadsTo(from, to resource) bool {
	return l.Kind == to.Kind && Reference{l.Name, cmp.Or(l.Namespace, from.Metadata.Namespace)}.names(to.Metadata.Reference)
}

// core returns Cluster API's own resources of some kinds.
func (all resources) core(kinds ...Kind) resources {
	return all.filter(func(r resource) bool {
		return slices.Contains(kinds, r.Kind) && (r.APIVersion == "" || strings.HasPrefix(r.APIVersion, "cluster.x-k8s.io/"))
	})
}

// near reports whether two resources can be in one namespace.
func (r resource) near(other resource) bool {
	return Reference{Namespace: r.Metadata.Namespace}.names(Reference{Namespace: other.Metadata.Namespace})
}

// complete adds to a node's spec what the provider would look up in its cluster.
func (all resources) complete(spec *Spec, node resource) (warnings []string, err error) {
	spec.Objects = all.objects()
	machine, err := all.machineOf(node)
	if err != nil {
		return nil, err
	}
	owner, cluster, err := all.clusterOf(node, machine.ClusterName)
	if err != nil {
		return nil, err
	}
	spec.Cluster = Cluster{Name: cmp.Or(owner.Metadata.Name, machine.ClusterName), Pods: cluster.Network.Pods.Blocks, Services: cluster.Network.Services.Blocks}
	if spec.Cluster.Endpoint, err = all.endpointOf(owner, cluster); err != nil {
		return nil, err
	}
	if !node.Kind.controlPlane() {
		if spec.ControlPlane, err = all.controlPlaneOf(node, owner, cluster); err != nil {
			return nil, err
		}
	}

	own := []string{machine.Version, spec.AgentConfig.Version}
	if node.Kind.controlPlane() {
		own[0] = spec.ControlPlane.Version
	} else if !strings.Contains(machine.Version, "+") {
		// With the API v1alpha1, a machine has only the version of Kubernetes.
		slices.Reverse(own)
	}
	spec.Version = cmp.Or(cmp.Or(own...), cluster.Topology.Version, spec.ControlPlane.Version)
	return all.unappliedPatches(node)
}

func (all resources) objects() (objects []Object) {
	for _, r := range all {
		if r.Kind == secret || r.Kind == configMap {
			o := Object{Kind: string(r.Kind), Reference: r.Metadata.Reference}
			o.fault = r.decode(decoder{}, &o)
			objects = append(objects, o)
		}
	}
	return objects
}

// machineOf returns the spec of the first machines that boot from the node's resource.
func (all resources) machineOf(node resource) (machineSpec, error) {
	for _, r := range all.core("MachineDeployment", "MachinePool", "MachineSet", "Machine") {
		machine, err := decodeSpec[machineSpec](r, decoder{})
		if t := machine.Template; t != nil {
			t.Spec.ClusterName = cmp.Or(t.Spec.ClusterName, machine.ClusterName)
			machine = t.Spec
		}
		if machine.Bootstrap.Config.leadsTo(r, node) {
			return machine, err
		}
	}
	return machineSpec{}, nil
}

// clusterOf returns the Cluster that the node can belong to, or zero values if there is none.
func (all resources) clusterOf(node resource, name string) (owner resource, spec clusterSpec, err error) {
	var names []string
	for _, r := range all.core("Cluster") {
		cluster, fault := decodeSpec[clusterSpec](r, decoder{})
		ofAnother := node.Kind == RKE2ControlPlane && cluster.ControlPlane.Name != "" && !cluster.ControlPlane.leadsTo(r, node)
		if r.near(node) && !ofAnother && (name == "" || name == r.Metadata.Name) {
			owner, spec, err, names = r, cluster, fault, append(names, r.Metadata.Name)
		}
	}
	if len(names) > 1 {
		err = fmt.Errorf("%s %q could be part of the Clusters %s; give only one of them", node.Kind, node.Metadata.Name, strings.Join(names, " and "))
	}
	return owner, spec, err
}

// endpointOf looks at the infrastructure's cluster too, from which Cluster API copies the endpoint.
func (all resources) endpointOf(owner resource, cluster clusterSpec) (string, error) {
	if owner.Kind == "" {
		return "", nil
	}
	infrastructure := all.filter(func(r resource) bool { return cluster.Infrastructure.leadsTo(owner, r) })
	for _, r := range append(resources{owner}, infrastructure...) {
		if spec, err := decodeSpec[endpointSpec](r, decoder{}); err != nil || spec.Endpoint.Host != "" {
			return spec.Endpoint.Host, err
		}
	}
	return "", nil
}

// controlPlaneOf returns the control plane that the Cluster names, or else the only one.
func (all resources) controlPlaneOf(node, owner resource, cluster clusterSpec) (ControlPlane, error) {
	found := all.filter(func(r resource) bool { return r.Kind.controlPlane() && r.near(node) })
	if named := found.filter(func(r resource) bool { return cluster.ControlPlane.leadsTo(owner, r) }); cluster.ControlPlane.Name != "" {
		found = named
	}
	switch len(found) {
	case 0:
		return ControlPlane{}, nil
	case 1:
		return decodeSpec[ControlPlane](found[0], decoder{})
	}
	return ControlPlane{}, fmt.Errorf("%s %q could belong to several control planes; give only one, or the Cluster that names it:%s",
		node.Kind, node.Metadata.Name, found.list())
}

func (all resources) unappliedPatches(node resource) (warnings []string, err error) {
	for _, r := range all.core("ClusterClass") {
		class, fault := decodeSpec[classSpec](r, decoder{})
		err = cmp.Or(err, fault)
		for _, patch := range class.Patches {
			for _, definition := range patch.Definitions {
				if definition.Selector.Kind == node.Kind {
					warnings = append(warnings, fmt.Sprintf("ClusterClass %q: its patches of the %s are not applied", r.Metadata.Name, node.Kind))
				}
			}
		}
	}
	return slices.Compact(warnings), err
}
