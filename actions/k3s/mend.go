package k3s

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io/fs"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/afero"
	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// smallFile is the most bytes that a file has whose content is judged.
const smallFile = 1 << 20

// wholeness reports whether the content of a kind of file is whole.
type wholeness func([]byte) bool

// Mend removes each small file that is damaged or unreadable, and that k3s or the steps make
// again if it is missing, or take from the datastore. k3s syncs none of its own, and replaces
// none that it cannot parse. Each start of k3s does this. A host also calls it once at boot,
// before the flows that resume with k3s stopped.
func (s *Steps) Mend() error {
	kinds, err := s.remade()
	errs := []error{err}
	for _, kind := range kinds {
		content, err := files.Read(s.FS, kind.name, smallFile)
		if err == nil && !kind.whole(content) || files.Unreadable(s.FS, kind.name, err) {
			s.Log.Warn("removing a damaged file, to be made again", zap.String("path", kind.name), zap.Error(err))
			errs = append(errs, files.Remove(s.FS, kind.name))
		}
	}
	return errors.Join(append(errs, s.hideUnreadableManifests())...)
}

type remade struct {
	name  string
	whole wholeness
}

// remade lists the files that the node can do without.
func (s *Steps) remade() ([]remade, error) {
	l := s.Layout
	all := []remade{
		{TokenFile, anything}, {l.Token, isText}, {l.NodePassword, isLine}, {nodePasswordFile, isText}, {l.Rotation, json.Valid},
		{l.GoodOverride, s.isKeptOverride}, {l.TrialOverride, isConfig}, {l.ClusterSettings, json.Valid},
		{l.VersionNote, anything}, {l.ChoiceNote, anything},
		{s.backup(backupBundle), anything}, {s.backup(backupVersion), isVersion}, {actions.KubeconfigFile, anything},
		{bundlesDir + "/.lock", anything}, {sqliteIndex, anything}, {l.Log, anything},
	}
	member, err := files.Exists(s.FS, EtcdWAL)
	if !member && err == nil {
		all = append(all, remade{EtcdDir + "/name", isText}) // it is for a member that there may never be
	}
	errs := []error{err}
	for _, dir := range []string{
		TLSDir, TLSDir + "/etcd", TLSDir + "/kube-scheduler", TLSDir + "/kube-controller-manager", TLSDir + "/temporary-certs",
		CredDir, ServerDir + "/etc", agentDir,
	} {
		names, err := files.List(s.FS, dir)
		errs = append(errs, err)
		for _, name := range names {
			if whole := wholenessOf(name); whole != nil {
				all = append(all, remade{name, whole})
			}
		}
	}
	// These are written anew whatever they hold, so they need only be files.
	for _, pattern := range []string{
		agentDir + "/etc/*.*", agentDir + "/etc/*/*.*", agentDir + "/etc/cni/net.d/*", "/var/lib/cni/bin/multus", "/var/lib/cni/networks/*/l*",
		"/var/lib/kubelet/pods/*/etc-hosts", "/var/lib/kubelet/pods/*/plugins/*/*/ready",
	} {
		names, _ := afero.Glob(s.FS, pattern) // the patterns are well formed
		for _, name := range names {
			all = append(all, remade{name, anything})
		}
	}
	return all, errors.Join(errs...)
}

// wholenessOf returns the test for a file in one of k3s's directories, or nil if it is to be left alone.
func wholenessOf(name string) wholeness {
	switch dir, ext := path.Dir(name), path.Ext(name); {
	case ext == ".crt", ext == ".key":
		return isPEM
	case dir == ServerDir+"/etc", ext == ".kubeconfig":
		return anything // k3s writes it at each start, or with its certificate
	case ext == ".json" && strings.HasPrefix(dir, ServerDir):
		return json.Valid
	case name == passwdFile:
		return func(content []byte) bool {
			return isLine(content) && bytes.Contains(content, []byte(",node,")) && bytes.Contains(content, []byte(",server,"))
		}
	case ext == ".psk":
		return isLine
	}
	return nil
}

func anything([]byte) bool { return true }

func isText(content []byte) bool {
	return len(content) > 0 && utf8.Valid(content) && !bytes.ContainsFunc(content, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}

func isLine(content []byte) bool { return isText(content) && bytes.HasSuffix(content, []byte("\n")) }

func isConfig(content []byte) bool { return checkOverride(content) == nil }

func isVersion(content []byte) bool { return actions.K3sVersion(content).Valid() }

// isPEM requires of each certificate that it parses, and of a chain that it has its end.
func isPEM(content []byte) bool {
	block, rest := pem.Decode(content)
	if block == nil {
		return false
	}
	if block.Type == "CERTIFICATE" {
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return false
		}
	}
	return !bytes.Contains(rest, []byte("-----BEGIN")) || isPEM(rest)
}

// hideUnreadableManifests gives them a name that k3s passes over. It writes its own again,
// and so do the chores. An operator's is kept, and its objects stay.
func (s *Steps) hideUnreadableManifests() error {
	return files.IgnoreMissing(files.Walk(s.FS, ManifestsDir, func(name string, info fs.FileInfo) error {
		const suffix = ".unreadable"
		if !info.Mode().IsRegular() || strings.HasSuffix(name, suffix) {
			return nil
		}
		if _, err := files.Checksum(s.FS, name); !files.Unreadable(s.FS, name, err) {
			return nil
		}
		s.Log.Warn("hiding an unreadable manifest", zap.String("path", name))
		return files.Rename(s.FS, name, name+suffix)
	}))
}
