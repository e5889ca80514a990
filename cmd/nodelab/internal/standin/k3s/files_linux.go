package k3s

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	configFile       = "/etc/rancher/k3s/config.yaml"
	nodePasswordFile = "/etc/rancher/node/password"
	runDir           = "/run/k3s"

	dataDir      = "/var/lib/rancher/k3s"
	bundlesDir   = dataDir + "/data"
	agentDir     = dataDir + "/agent"
	serverDir    = dataDir + "/server"
	tlsDir       = serverDir + "/tls"
	credDir      = serverDir + "/cred"
	passwdFile   = credDir + "/passwd"
	tokenFile    = serverDir + "/token"
	manifestsDir = serverDir + "/manifests"
	stateDB      = serverDir + "/db/state.db"
	etcdDir      = serverDir + "/db/etcd"
	tombstone    = etcdDir + "/tombstone"
)

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// write writes in place and syncs nothing, as k3s does for most of its files.
func write(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// writeDurably leaves the old content or the new after a power cut.
func writeDurably(path string, data []byte) error {
	if err := write(path+".tmp", data); err != nil {
		return err
	}
	if err := syncPath(path + ".tmp"); err != nil {
		return err
	}
	return renameDurably(path+".tmp", path)
}

func renameDurably(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func symlink(target, path string) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), ignoreMissing(os.Remove(path))); err != nil {
		return err
	}
	return os.Symlink(target, path)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
