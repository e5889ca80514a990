package kubeenv

import (
	"bytes"
	"errors"
	"slices"
)

// CanBecome returns an error if next differs in something that only a new node can have.
func (e *Env) CanBecome(next *Env) error {
	var key string
	switch {
	case (e.Server == nil) != (next.Server == nil):
		key = "KUBERNETES_MASTER"
	case e.RuntimeSocket != next.RuntimeSocket:
		key = "CONTAINER_RUNTIME_ENDPOINT"
	case e.Kubelet.Name != next.Kubelet.Name:
		key = "--hostname-override"
	case e.Server == nil:
		return nil
	case e.Server.StateDisk != next.Server.StateDisk:
		key = "STATE_DISK"
	case e.ServiceRange != next.ServiceRange:
		key = "SERVICE_CLUSTER_IP_RANGE"
	case next.Server.ServiceAccountKey != nil && !bytes.Equal(e.Server.ServiceAccountKey, next.Server.ServiceAccountKey):
		key = "SERVICEACCOUNT_KEY"
	case !bytes.Equal(publicKey(e.CA), publicKey(next.CA)):
		key = "CA_KEY"
	default:
		return nil
	}
	return errors.New(key + " cannot change on a node that has run")
}

// SharesDataWith reports whether each of two servers is sure to read what the other has
// stored. That takes the same etcd and the same API server, with the same arguments and keys.
func (e *Env) SharesDataWith(other *Env) bool {
	a, b := e.Server, other.Server
	return e.Release.Key() == other.Release.Key() && slices.Equal(e.FeatureGates, other.FeatureGates) &&
		a.Etcd.Image == b.Etcd.Image && a.Etcd.ForEvents == b.Etcd.ForEvents && slices.Equal(a.Etcd.Args, b.Etcd.Args) &&
		slices.Equal(a.APIServer.Args, b.APIServer.Args) && bytes.Equal(a.Encryption.Config, b.Encryption.Config)
}
