package lab

import (
	"errors"
	"io/fs"
	"os"
	"regexp"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sandbox"
)

// makeCPUSets gives EVE's services one CPU, as its init does, and returns the
// cpuset of the kube container. Under cgroup version 2 there is none.
//
// It runs inside the node, whose cgroup namespace shows nothing above its own cgroup.
func makeCPUSets() (sandbox.Cgroup, error) {
	const top = "/sys/fs/cgroup/cpuset"
	all, err := os.ReadFile(top + "/cpuset.cpus")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	eve := sandbox.Cgroup{{Controllers: "cpuset", Mount: top, Dir: top}}.Child("eve")
	if err := eve.Create(); err != nil {
		return nil, err
	}
	if err := os.WriteFile(eve[0].Dir+"/cpuset.cpus", regexp.MustCompile(`^\d+`).Find(all), 0); err != nil {
		return nil, err
	}
	services := eve.Child("services")
	kube := services.Child("kube")
	return kube, errors.Join(services.Create(), services.Child("pillar").Create(), kube.Create())
}
