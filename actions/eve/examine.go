package eve

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/addons"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/eve/internal/snapshot"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// Examine checks the host, inputs, programs, disks, clock and snapshot. It only
// reads files. On a host that is not an EVE node it stops at that.
func (s Support) Examine() []actions.Finding {
	host := s.examineHost()
	if host.Verdict == actions.Failed {
		return []actions.Finding{host}
	}
	seen := observeOnce(s.d)
	findings := slices.Concat(
		[]actions.Finding{host, s.examineIdentity(), s.examineVault()},
		examineInputs(seen),
		[]actions.Finding{s.examinePrograms(), s.examineImage(), actions.ExamineSpace(s.d.FS, "/persist")},
	)
	if s.d.Mounted() {
		findings = append(findings, actions.ExamineSpace(s.d.FS, device.VarLib))
	}
	return append(findings, s.examineClock(), s.examineSnapshot(seen.Disk), s.examineHolds())
}

func (s Support) examineHost() actions.Finding {
	const check = actions.Check("host")
	if err := Check(s.d.FS); err != nil {
		return check.Fail(err.Error(), `run this in EVE's kube container ("eve enter kube")`)
	}
	kind := s.d.Text(device.PersistTypeFile)
	if kind != "ext4" && kind != "zfs" {
		return check.Fail(fmt.Sprintf("%s says %.40q, not ext4 or zfs", device.PersistTypeFile, kind), "EVE's storage-init writes it at boot; read its log")
	}
	return check.Pass(fmt.Sprintf("EVE %s on %s, with %s", cmp.Or(s.d.Text(device.ReleaseFile), "of unknown release"), s.d.Arch, kind))
}

func (s Support) examineIdentity() actions.Finding {
	const check, remedy = actions.Check("identity"), "check that the device is onboarded, reaches its controller, and has a name there that is fit for DNS"
	_, node, err := pillar.DeviceName(s.d.FS)
	if err != nil {
		return check.Fail("no device name: "+err.Error(), remedy)
	}
	if uuid := s.d.Text(hostNameFile); !pillar.IsUUID(uuid) {
		return check.Fail(fmt.Sprintf("the host name %q is not a UUID", uuid), remedy)
	}
	return check.Pass("Node " + node)
}

func (s Support) examineVault() actions.Finding {
	const check = actions.Check("vault")
	if !s.d.Mounted() {
		return check.Fail("nothing has mounted /var/lib from the vault in this boot", `"noderunner status" says what it waits for; most often the vault is sealed`)
	}
	return check.Pass("/var/lib is mounted")
}

func examineInputs(seen actions.Observation) (findings []actions.Finding) {
	const check = actions.Check("inputs")
	for _, p := range seen.Problems {
		findings = append(findings, check.Fail(p.Path+": "+p.Message, "pillar writes this file from the device's settings in the controller; correct them there"))
	}
	switch wish := seen.Wish; {
	case len(findings) > 0:
		return findings
	case wish.Why != "":
		return []actions.Finding{check.Warn("waiting for "+wish.Why, "if that lasts, read zedkube's log. The node stays as it is meanwhile")}
	case wish.Cluster.ID != "":
		return []actions.Finding{check.Pass(fmt.Sprintf("the controller wants a %s of cluster %s", wish.Cluster.Role, wish.Cluster.ID))}
	}
	return []actions.Finding{check.Pass("the controller wants no cluster")}
}

func (s Support) examinePrograms() actions.Finding {
	const check = actions.Check("programs")
	programs := []string{
		"mount", "modprobe", "reboot", "/usr/sbin/iscsid", "/usr/bin/eve-bridge", "/usr/libexec/cni/dhcp", "/usr/libexec/cni/host-local",
		pillar.WaitUnsealed().Path, pillar.UpdateStatus{}.Publish("").Path,
	}
	if s.d.Mounted() && s.d.Has(device.K3sUnpacked) && !s.executable(actions.EVEK3sBinary) {
		return check.Fail(actions.EVEK3sBinary+" is missing or not executable", `the runner downloads it again; "noderunner status" shows how that goes`)
	}
	if missing := slices.DeleteFunc(slices.Clone(programs), s.executable); len(missing) > 0 {
		return check.Fail("missing or not executable: "+strings.Join(missing, ", "), "these come with EVE; build or install its image again")
	}
	return check.Pass(fmt.Sprintf("all %d are there", len(programs)))
}

func (s Support) executable(program string) bool {
	if !path.IsAbs(program) {
		return slices.ContainsFunc([]string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"},
			func(dir string) bool { return s.executable(path.Join(dir, program)) })
	}
	info, err := s.d.FS.Stat(program)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

func (s Support) examineImage() actions.Finding {
	needed := append(addons.New(s.d).ImageFiles(), "/etc/rancher/k3s/config.yaml", "/etc/containerd/config-k3s.toml")
	return examineFiles(s.d.FS, "image", needed)
}

func examineFiles(fsys actions.FS, check actions.Check, needed []string) actions.Finding {
	missing := slices.DeleteFunc(slices.Clone(needed), func(pattern string) bool {
		found, _ := afero.Glob(fsys, pattern) // the patterns are well formed
		return len(found) > 0
	})
	if len(missing) > 0 {
		return check.Fail("missing: "+strings.Join(missing, ", "), "these belong in EVE's kube image; build it again, or turn the add-on off in the configuration")
	}
	return check.Pass(fmt.Sprintf("all %d manifests and settings are there", len(needed)))
}

func (s Support) examineClock() actions.Finding {
	const check = actions.Check("clock")
	if fault := s.server.K3s.ClockFault(); fault != nil {
		return check.Fail("k3s waits for "+fault.Error(), "check the device's NTP servers, or set the time")
	}
	return check.Pass(s.d.Clock.Now().UTC().Format("2006-01-02 15:04:05 UTC") + ", which k3s's certificates allow")
}

func (s Support) examineSnapshot(disk actions.Disk) actions.Finding {
	const check = actions.Check("snapshot")
	var sealed bool
	saved, err := snapshot.Find(s.d.FS)
	switch {
	case err == nil && saved.Dir == "" && !disk.Initialized:
		return check.Skip("none is taken until first boot ends")
	case err == nil && saved.Dir == "":
		return check.Warn("there is none in "+snapshot.Dir, "none is needed until the node leaves a cluster; it then installs afresh, and needs its downloads")
	case err == nil:
		sealed, err = saved.Verify(context.Background(), s.d.FS)
		if err == nil && !saved.Proven(s.d.FS) {
			err = cmp.Or(saved.Check(s.d.FS), s.checkAuthority(saved))
		}
	}
	switch {
	case err != nil:
		return check.Fail(err.Error(), "a node that leaves a cluster does not use a damaged snapshot: it installs afresh, and needs its downloads for that")
	case saved.Dir == snapshot.OlderDir:
		return check.Warn(saved.Dir+" holds the CA's key and the token outside the vault", "a runner moves it into the vault")
	case !sealed:
		return check.Pass(saved.Dir + " has its datastore, token and a matching CA certificate and key; a runner has yet to seal it")
	}
	return check.Pass("every file in " + saved.Dir + " is as its seal says")
}

func (s Support) checkAuthority(saved snapshot.Snapshot) error {
	name := saved.CopyOf(k3s.TLSDir + "/server-ca")
	if _, err := pki.Load(s.d.FS, name+".crt", name+".key"); err != nil {
		return fmt.Errorf("the CA certificate and its key are damaged: %w", err)
	}
	return nil
}

func (s Support) examineHolds() actions.Finding {
	const check = actions.Check("holds")
	set := s.breakpoints()
	if flag := s.server.StopFlag(); flag != "" {
		set = append(set, string(flag))
	}
	if len(set) > 0 {
		return check.Warn("set by an operator: "+strings.Join(set, ", "), `delete a breakpoint's file to go on; "noderunner k3s start" clears the stop flag`)
	}
	return check.Pass("no breakpoint or stop flag")
}

func (s Support) breakpoints() []string {
	set, _ := afero.Glob(s.d.FS, device.BreakpointDir+"/wait_*") // the pattern is well formed
	return set
}
