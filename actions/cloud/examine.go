package cloud

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/containerd"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/disks"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
)

const askStatus = `"noderunner status" says what the runner waits for`

// Examine checks the kube-env, the image's programs, the release, disks, certificates
// and the backup. It only reads files.
func (s Support) Examine() []actions.Finding {
	n, env := s.n, s.n.env()
	findings := slices.Concat(s.examineKubeEnv(env), []actions.Finding{n.examinePrograms(env), actions.ExamineSpace(n.host.FS, "/var/lib")})
	if env == nil {
		return findings
	}
	findings = slices.Concat(findings, []actions.Finding{n.examineRelease(env), n.examineCertificates(env)}, n.examineDisks(env))
	if env.Server != nil {
		findings = append(findings, examineEncryption(env.Server.Encryption), n.examineBackup())
	}
	return findings
}

func (s Support) examineKubeEnv(env *kubeenv.Env) []actions.Finding {
	const check = actions.Check("kube-env")
	switch {
	case s.unread != nil:
		return []actions.Finding{check.Fail(s.unread.Error(), "run this as root, and look for file system errors in dmesg")}
	case env == nil:
		return []actions.Finding{check.Fail("none is stored", askStatus+`, and "noderunner kube-env FILE" checks one`)}
	case env.Flaw != nil:
		return []actions.Finding{check.Fail("the stored one would be refused today: "+env.Flaw.Error(), "correct it, and push it")}
	}
	standing := "has brought the node up"
	if s.n.know().trial != nil {
		standing = "is on trial"
	}
	findings := []actions.Finding{check.Pass(fmt.Sprintf("it %s, with %d keys in effect", standing, len(env.Keys.InEffect)))}
	for _, problem := range s.n.notInEffect(env) {
		findings = append(findings, check.Warn(problem.Message, "correct the key, or provide that another way and remove it"))
	}
	return findings
}

func (n *instance) examinePrograms(env *kubeenv.Env) actions.Finding {
	const check = actions.Check("programs")
	programs := strings.Fields("containerd containerd-shim-runc-v2 ctr runc iptables iptables-restore hostname blkid mkfs.ext4 mount")
	if env == nil || !env.OwnCNI {
		for plugin := range strings.FieldsSeq("ptp host-local portmap loopback") {
			programs = append(programs, path.Join(containerd.CNIDir(n.host.FS), plugin))
		}
	}
	if missing := slices.DeleteFunc(slices.Clone(programs), n.runnable); len(missing) > 0 {
		return check.Fail("missing or not executable: "+strings.Join(missing, ", "), "these come with the machine's image; install them")
	}
	return check.Pass(fmt.Sprintf("all %d are there", len(programs)))
}

// runnable looks for a bare name where systemd's PATH would.
func (n *instance) runnable(program string) bool {
	for dir := range strings.FieldsSeq("/ /usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin") {
		if info, err := n.host.FS.Stat(path.Join(dir, program)); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return true
		}
	}
	return false
}

func (n *instance) examineRelease(env *kubeenv.Env) actions.Finding {
	const check = actions.Check("release")
	dir := releaseDir(env.Release)
	if !files.Present(n.host.FS, dir) {
		return check.Fail("it is not on disk", askStatus)
	}
	if _, err := n.images(env); err != nil || !n.runnable(binary(env, "kubelet")) {
		return check.Fail(dir+" lacks its kubelet or an image", "delete that directory and restart the runner, which downloads it again")
	}
	return check.Pass("unpacked in " + dir)
}

// examineCertificates looks at those that kube-env gives, which the node cannot renew.
func (n *instance) examineCertificates(env *kubeenv.Env) actions.Finding {
	const check, remedy = actions.Check("certificates"), `push a new one; but first compare "date -u" with the true time`
	given := map[string][]byte{"CA_CERT": env.CA, "KUBELET_CERT": env.Kubelet.Bootstrap.Certificate}
	if env.Server != nil {
		given["MASTER_CERT"] = env.Server.Serving.Certificate
	}
	now, finding := n.host.Clock.Now(), check.Pass("those of kube-env are valid for more than 90 days")
	for _, key := range slices.Sorted(maps.Keys(given)) {
		block, _ := pem.Decode(given[key])
		if block == nil {
			continue
		}
		switch c, err := x509.ParseCertificate(block.Bytes); {
		case err != nil:
			return check.Fail(key+": "+err.Error(), remedy)
		case now.Before(c.NotBefore) || now.After(c.NotAfter):
			return check.Fail(fmt.Sprintf("%s is valid only from %s to %s", key, c.NotBefore.Format(time.DateOnly), c.NotAfter.Format(time.DateOnly)), remedy)
		case key == "MASTER_CERT" && c.VerifyHostname(env.APIHost) != nil:
			return check.Fail("MASTER_CERT does not name "+env.APIHost, "push one that does, or none, so that the server issues its own")
		case c.NotAfter.Sub(now) < renewBefore:
			finding = check.Warn(key+" ends on "+c.NotAfter.Format(time.DateOnly), remedy)
		}
	}
	return finding
}

func (n *instance) examineDisks(env *kubeenv.Env) (findings []actions.Finding) {
	const check = actions.Check("mounts")
	mounts, err := n.host.FS.MountPoints()
	if err != nil {
		return []actions.Finding{check.Skip(err.Error())}
	}
	ssds, _ := disks.LocalSSDs(n.host.FS) // those that cannot be listed are not mounted either
	for _, ssd := range ssds {
		if !slices.Contains(mounts, ssd.Dir) {
			findings = append(findings, check.Warn(ssd.Device+" is not mounted on "+ssd.Dir, `"noderunner status" says why; the node runs without it`))
		}
	}
	switch server := env.Server; {
	case server == nil:
	case server.StateDisk != "" && !slices.Contains(mounts, stateDir):
		findings = append(findings, check.Fail("the state disk "+server.StateDisk+" is not mounted", "attach it; "+askStatus))
	case files.Present(n.host.FS, stateDir):
		findings = append(findings, actions.ExamineSpace(n.host.FS, stateDir))
	}
	return findings
}

func examineEncryption(e kubeenv.Encryption) actions.Finding {
	const check = actions.Check("encryption")
	if len(e.Resources) == 0 {
		return check.Skip("kube-env asks for none, so Secrets are readable in etcd's files")
	}
	return check.Pass("new writes of " + strings.Join(e.Resources, ", ") + " are encrypted")
}

func (n *instance) examineBackup() actions.Finding {
	const check = actions.Check("backup")
	info, err := n.host.FS.Stat(backupDir)
	if err != nil {
		return check.Skip("one is taken before each push, and kept for 7 days")
	}
	return check.Pass("etcd's data of " + info.ModTime().UTC().Format(time.RFC3339) + " is in " + backupDir)
}
