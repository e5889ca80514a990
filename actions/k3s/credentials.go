package k3s

import (
	"bytes"
	"errors"
	"io/fs"
	"path"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// strandedCertificates lists those whose component's kubeconfig is lost or torn.
// k3s writes such a kubeconfig only when it issues the certificate.
func (s *Steps) strandedCertificates() (stranded []string) {
	for _, component := range []struct{ kubeconfig, certificate string }{
		{"admin", "admin"}, {"supervisor", "supervisor"}, {"controller", "controller"}, {"scheduler", "scheduler"},
		{"api-server", "kube-apiserver"}, {"cloud-controller", "k3s-cloud-controller"},
	} {
		certificate := TLSDir + "/client-" + component.certificate + ".crt"
		content, err := files.Read(s.FS, CredDir+"/"+component.kubeconfig+".kubeconfig", 1<<20)
		whole := bytes.Contains(content, []byte("client-key")) && bytes.HasSuffix(content, []byte("\n"))
		if (err == nil && !whole || errors.Is(err, fs.ErrNotExist)) && files.Present(s.FS, certificate) {
			stranded = append(stranded, certificate)
		}
	}
	return stranded
}

// keepAuthorities has a member take its lost keys from its datastore. If one of
// these directories is empty and no other server answers, k3s up to v1.34.2 makes
// new CAs instead, which no peer trusts.
func (s *Steps) keepAuthorities() error {
	if !files.Present(s.FS, EtcdWAL) {
		return nil
	}
	var errs []error
	for _, dir := range []string{TLSDir + "/etcd", CredDir} {
		names, err := files.List(s.FS, dir)
		if err == nil && len(names) == 0 {
			err = files.Write(s.FS, path.Join(dir, ".keep"), nil, 0o600)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// reopenMigration has a founder move its data again, if k3s was cut between that
// move and saving its keys in etcd. Releases after v1.34.2 never start on such an
// etcd. Nobody can have joined it, since k3s has not served from it.
func (s *Steps) reopenMigration() error {
	if !s.last().cause.keyless || s.Memory().Stage != actions.StageFounding || s.Past.Converted() {
		return nil
	}
	if err := files.IgnoreMissing(files.Rename(s.FS, MigratedFile, SQLiteFile)); err != nil {
		return err
	}
	s.noteStart(func(last *start) { last.cause = cause{} })
	return nil
}
