// Package pillar stands in for the part of EVE that surrounds the kube
// container: the controller's wishes, the files pillar publishes from them,
// and pillar's programs.
//
// The controller is a directory. The lab writes it, and each node sees it
// read-only at ControllerDir.
package pillar

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
)

// ControllerDir is where a node sees the controller.
const ControllerDir = "/opt/lab/controller"

// Device is one node as the controller knows it.
type Device struct {
	Name string
	UUID string
	// ClusterAddress is what the node gets on its cluster interface.
	ClusterAddress netip.Prefix
}

// ClusterType is EVE's number for a kind of cluster.
type ClusterType int

// The kinds of cluster a controller asks for.
const (
	Base       ClusterType = 1
	Replicated ClusterType = 2
)

// Cluster is the controller's wish that every node form one cluster.
type Cluster struct {
	ID    string
	Token string
	Type  ClusterType
	// Founder is the cluster address of the bootstrap node.
	Founder netip.Addr
	// TieBreaker is a device's UUID, or empty.
	TieBreaker string
}

// Controller is the path of the controller's directory.
type Controller string

func (c Controller) clusterFile() string { return filepath.Join(string(c), "cluster.json") }

func (c Controller) sealFile(node string) string { return filepath.Join(string(c), node+".sealed") }

func (c Controller) proxyOffFile(node string) string {
	return filepath.Join(string(c), node+".proxy-off")
}

// Cluster returns the cluster that is wanted, or the zero Cluster.
func (c Controller) Cluster() (Cluster, error) {
	var cluster Cluster
	err := readIfPresent(c.clusterFile(), &cluster)
	return cluster, err
}

// CreateCluster asks for a cluster with a new ID and token, and returns the ID.
func (c Controller) CreateCluster(cluster Cluster) (string, error) {
	if old, err := c.Cluster(); err != nil {
		return "", err
	} else if old.ID != "" {
		return "", fmt.Errorf("cluster %s exists; delete it first", old.ID)
	}
	cluster.ID, cluster.Token = NewUUID(), rand.Text()
	return cluster.ID, publish(c.clusterFile(), cluster)
}

// ChangeToken gives the cluster a new one, and returns it.
func (c Controller) ChangeToken() (string, error) {
	cluster, err := c.Cluster()
	if err != nil {
		return "", err
	}
	cluster.Token = rand.Text()
	return cluster.Token, publish(c.clusterFile(), cluster)
}

// DeleteCluster withdraws the wish for a cluster.
func (c Controller) DeleteCluster() error {
	err := os.Remove(c.clusterFile())
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("there is no cluster")
	}
	return err
}

// Readdress gives a node other than the founder another cluster address.
func (c Controller) Readdress(node string, address netip.Prefix) error {
	return publish(c.addressFile(node), address)
}

func (c Controller) addressFile(node string) string { return filepath.Join(string(c), node+".address") }

// Seal decides whether vaultmgr keeps a node waiting for its vault. Sealing
// does not affect a caller that is already past the wait.
func (c Controller) Seal(node string, sealed bool) error { return setFlag(c.sealFile(node), sealed) }

// SwitchProxy decides whether a node's management proxy, if it has one, binds its port.
func (c Controller) SwitchProxy(node string, on bool) error {
	return setFlag(c.proxyOffFile(node), !on)
}

func setFlag(path string, set bool) error {
	if set {
		return os.WriteFile(path, nil, 0o644)
	}
	return os.RemoveAll(path)
}

// NewUUID returns a random UUID.
func NewUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// readIfPresent leaves value alone if the file does not exist.
func readIfPresent[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// publish writes one line of JSON as pillar does.
func publish[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return replace(path, data)
}

// replace writes a file atomically and durably.
func replace(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	tmp, err := os.CreateTemp(dir, "tmp")
	if err != nil {
		return err
	}
	_, err = tmp.Write(data)
	if err = errors.Join(err, tmp.Sync(), tmp.Close()); err != nil {
		return errors.Join(err, os.Remove(tmp.Name()))
	}
	if err := os.Rename(tmp.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}

// unpublish removes a file durably, if it exists.
func unpublish(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
