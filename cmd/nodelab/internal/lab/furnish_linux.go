package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/pillar"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

// furnish turns the node's view of the host's root into its profile's image.
// It runs inside the node, where no link can lead a write to the host.
func furnish(config nodeConfig) error {
	if err := errors.Join(hideHost(), writeSystemFiles(config), linkPrograms()); err != nil {
		return err
	}
	if err := config.Profile.kind().furnish(config); err != nil {
		return err
	}
	if _, err := os.Stat(overlayDir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := copyTree(os.DirFS(overlayDir), "/"); err != nil {
		return fmt.Errorf("copy the overlay: %w", err)
	}
	return nil
}

func furnishEVE(config nodeConfig) error {
	if err := pillar.Onboard(config.Node.Device, edition(), config.K3sVersion); err != nil {
		return err
	}
	if err := copyTree(standin.Rootfs(), "/"); err != nil {
		return err
	}
	if edition().Proxy { // by then zedkube ran the descheduler, and an overlay cannot delete
		if err := os.RemoveAll("/etc/descheduler-job.yaml"); err != nil {
			return err
		}
	}
	if err := standin.Install("/"); err != nil {
		return fmt.Errorf("install the stand-ins: %w", err)
	}
	return nil
}

// edition is the EVE whose files this boot's overlay holds.
func edition() pillar.Edition { return pillar.EditionOf(os.DirFS(overlayDir)) }

// hideHost removes what the host may have and EVE's image does not.
func hideHost() error {
	errs := []error{
		os.RemoveAll("/etc/rancher"), os.RemoveAll("/etc/cni"), os.RemoveAll("/etc/containerd"),
		os.RemoveAll("/etc/kubernetes"), os.RemoveAll("/root/.kube"),
	}
	for _, dir := range filepath.SplitList(nodePath) {
		for _, name := range []string{"k3s", "kubectl", "crictl", "ctr", "containerd", "containerd-shim-runc-v2", "runc"} {
			errs = append(errs, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return errors.Join(errs...)
}

func writeSystemFiles(config nodeConfig) error {
	encoded, err := json.Marshal(config)
	errs := []error{err}
	n := config.Node
	for path, text := range map[string]string{
		configFile:                           string(encoded),
		callLog:                              "",
		"/etc/fstab":                         "",
		"/etc/hostname":                      n.UUID + "\n",
		"/etc/hosts":                         fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s %s\n", n.address(), n.UUID, n.Name),
		"/etc/machine-id":                    strings.ReplaceAll(n.UUID, "-", "") + "\n",
		"/etc/nsswitch.conf":                 "passwd: files\ngroup: files\nhosts: files dns\n",
		"/etc/resolv.conf":                   fmt.Sprintf("nameserver %s\n", gateway().Addr()),
		"/etc/ssl/certs/ca-certificates.crt": config.Authority,
	} {
		errs = append(errs, writeText(path, text))
	}
	for _, dir := range []string{"/config", "/lib/modules", "/run/lock"} {
		errs = append(errs, os.MkdirAll(dir, 0o755))
	}
	return errors.Join(errs...)
}

func linkPrograms() error {
	errs := []error{
		link(standin.ToolsDir+"/noderunner", "/usr/bin/noderunner"),
		link(standin.ToolsDir+"/kubectl", execPathDir+"/kubectl"),
	}
	for path := range programs() {
		errs = append(errs, link(selfInNode, path))
	}
	return errors.Join(errs...)
}

// copyTree copies files over target. A file or link replaces what is there and
// is never written through it; a link to a directory is kept and followed.
func copyTree(files fs.FS, target string) error {
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path := filepath.Join(target, name)
		switch entry.Type() {
		case fs.ModeDir:
			return os.MkdirAll(path, 0o755)
		case fs.ModeSymlink:
			destination, err := fs.ReadLink(files, name)
			if err != nil {
				return err
			}
			return link(destination, path)
		case 0:
			return copyFile(files, name, path)
		}
		return fmt.Errorf("%s is not a file, link or directory", name)
	})
}

func copyFile(files fs.FS, name, path string) error {
	file, err := files.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return writeFile(path, file, info.Mode().Perm()|0o200)
}

func writeText(path, text string) error { return writeFile(path, strings.NewReader(text), 0o644) }

func writeFile(path string, content io.Reader, mode fs.FileMode) error {
	if err := makeRoom(path); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func link(destination, path string) error {
	if err := makeRoom(path); err != nil {
		return err
	}
	return os.Symlink(destination, path)
}

func makeRoom(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.MkdirAll(filepath.Dir(path), 0o755)
}
