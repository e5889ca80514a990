package gce

import (
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// An image or a lease is a durable file that names a layer. A layer's files are
// not synced, and it is unpacked again only once nothing names it.
const (
	containerdDir = "/var/lib/containerd/"
	layersDir     = containerdDir + "layers/"
)

func (i *Instance) ctr(p *machine.Process) {
	at := slices.IndexFunc(p.Args, func(arg string) bool {
		return slices.Contains([]string{"images", "leases", "containers", "tasks"}, arg)
	})
	switch {
	case i.Listener(":containerd") == nil:
		p.Exit(errRefused)
	case at < 0:
		p.Exit(nil)
	case p.Args[at] == "containers" || p.Args[at] == "tasks":
		i.containers(p, p.Args[at+1:])
	case p.Args[at+1] == "list":
		p.Stdout = strings.Join(i.records(p.Args[at]), "\n")
		p.Exit(nil)
	case p.Args[at+1] == "import":
		i.importImage(p, i.Text(p.Args[at+2]))
	default:
		var err error
		for _, name := range p.Args[at+3:] {
			err = errors.Join(err, i.forget(p.Args[at], name))
		}
		p.Exit(err)
	}
}

// containers knows a static pod's container by the pod's name.
func (i *Instance) containers(p *machine.Process, args []string) {
	if args[0] == "kill" {
		delete(i.pods, args[len(args)-1])
	}
	filters := strings.Join(args[2:], " ")
	for _, name := range slices.Sorted(maps.Keys(i.pods)) {
		if filters == "" || strings.Contains(filters, `=="`+name+`"`) {
			p.Stdout += name + "\n"
		}
	}
	p.Exit(nil)
}

func (i *Instance) records(kind string) []string {
	return slices.DeleteFunc(i.Names(containerdDir+kind), func(name string) bool { return strings.HasPrefix(name, "tmp") })
}

func (i *Instance) forget(kind, name string) error {
	if err := i.Remove(containerdDir + kind + "/" + name); err != nil {
		if os.IsNotExist(err) {
			return nil
		}
		return err
	}
	return i.Sync(containerdDir + kind)
}

func (i *Instance) importImage(p *machine.Process, archive string) {
	found := regexp.MustCompile(`"Config": "(.*)\.json", "RepoTags": \["(.*)"`).FindStringSubmatch(archive)
	if found == nil {
		p.Exit(errors.New("unrecognized image format"))
		return
	}
	layer, tag, lease := found[1], found[2], i.ID[:8]+found[1]
	known := false
	for _, kind := range []string{"images", "leases"} {
		known = known || slices.ContainsFunc(i.records(kind), func(name string) bool { return i.Text(containerdDir+kind+"/"+name) == layer })
	}
	steps(p, func() (err error) {
		if !known {
			err = i.Write(layersDir+layer, layer, 0o644)
		}
		if err != nil {
			return err
		}
		return i.Publish(containerdDir+"leases/"+lease, layer)
	}, func() error {
		return errors.Join(i.Publish(containerdDir+"images/"+tag, layer), i.Publish(containerdDir+"images/sha256:"+layer, layer), i.forget("leases", lease))
	})
}

// hasImage reports whether a container can start from an image. Those of a
// registry always can.
func (i *Instance) hasImage(tag string) bool {
	layer := i.Text(containerdDir + "images/" + tag)
	return strings.HasPrefix(tag, "registry.k8s.io/") || layer != "" && i.Text(layersDir+layer) == layer
}
