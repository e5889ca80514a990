package config

import (
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
)

// check finds the values that are of the right type, yet of no use.
func (c Config) check(f *file, kind *node.Kind) {
	c.checkProfile(f, kind)
	if c.checkVersions(f, kind); kind.FileIsWish {
		c.checkWish(f)
	}
	f.checkURL("urls.k3s", c.URLs.K3s)
	f.checkURL("urls.kubevirt", c.URLs.KubeVirt)
	f.checkURL("urls.cdi", c.URLs.CDI)
	f.checkURL("urls.longhorn", c.URLs.Longhorn)
	for i, mirror := range c.Sources.Mirrors {
		f.checkURL(fmt.Sprint("mirrors.", i), mirror)
	}
	if c.Sources.Artifacts != "" {
		f.checkPath("artifacts", c.Sources.Artifacts)
	}
	f.checkPath("maintenance.sentinel", c.Maintenance.Sentinel)
	if !c.UpdateWindow.IsZero() {
		c.UpdateWindow.Parse(func(key, want string) { f.fail("updateWindow."+key, "want %s", want) })
	}
	machine, _ := kind.Table() // no command runs on one that has a flaw
	c.checkDeadlines(f, machine)
	if address := c.Metrics.Address; address != "" {
		_, port, err := net.SplitHostPort(address)
		if n, _ := strconv.Atoi(port); err != nil || n < 1 || n > 65535 {
			f.fail("metrics.address", "%.80q is not a host and port, such as 127.0.0.1:9465", address)
		}
	}
}

func (c Config) checkVersions(f *file, kind *node.Kind) {
	v, like := c.Versions, actions.DefaultSettings().Versions
	if !actions.K3sVersion(v.K3s).Valid() && v.K3s != kind.Settings().Versions.K3s {
		f.fail("versions.k3s", "%.80q is not a release like %s", v.K3s, like.K3s)
	}
	for _, addOn := range []struct{ key, version, like string }{
		{"kubevirt", v.KubeVirt, "v1.7.3"}, {"cdi", v.CDI, "v1.57.1"}, {"longhorn", v.Longhorn, "v1.9.1"}, {"multus", v.Multus, "v4.2.2"},
	} {
		if semver.Canonical(addOn.version) != addOn.version {
			f.fail("versions."+addOn.key, "%.80q is not a release like %s", addOn.version, addOn.like)
		}
	}
	// The library would take 2.5 for 2.
	if written, _ := f.find("versions.components"); v.Components < 0 || written != nil && (written.Tag == "!!float" || written.Tag == "!!int" && v.Components == 0) {
		f.fail("versions.components", "want a whole number of at least 1")
	}
}

// checkURL quotes no value, which may hold a password.
func (f *file) checkURL(key, address string) {
	switch u, err := url.Parse(address); {
	case err != nil, u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "":
		f.fail(key, "want a URL that starts with https:// or http://")
	case u.User != nil:
		f.fail(key, "a URL cannot hold a user name or password, since it appears in logs and status")
	case strings.ContainsAny(address, "?# "):
		f.fail(key, "a path is added to this URL, so it cannot hold a ?, a # or a space")
	}
}

func (c Config) checkDeadlines(f *file, machine *fsm.Table) {
	for _, state := range slices.Sorted(maps.Keys(c.Deadlines)) {
		key := "deadlines." + string(state)
		switch spec, known := machine.Spec(state); {
		case !known:
			f.fail(key, "the %s machine has no such state", machine.Name())
		case spec.Deadline == 0:
			f.fail(key, "this state has no deadline to change; `noderunner config` lists those that have")
		case c.Deadlines[state] <= 0:
			f.fail(key, "want a duration above zero, such as %v", spec.Deadline)
		}
	}
}

// WithDeadlines returns the configuration with every deadline of the machine spelt out.
func (c Config) WithDeadlines(machine *fsm.Table) Config {
	given := c.Deadlines
	c.Deadlines = map[fsm.State]time.Duration{}
	for _, spec := range machine.States() {
		if spec.Deadline > 0 {
			c.Deadlines[spec.Name] = spec.Deadline
		}
	}
	maps.Copy(c.Deadlines, given)
	return c
}
