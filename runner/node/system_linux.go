package node

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/actions/etcdclient"
	"github.com/nodefsm/nodefsm/actions/kubeclient"
	"github.com/nodefsm/nodefsm/actions/system"
)

// EVESystem is what [system.New] needs to make the host of [NewEVE].
func EVESystem() system.Config {
	return system.Config{
		RunDir: actions.RunDir, Kubeconfig: actions.KubeconfigFile,
		Kubernetes: kubeclient.New(actions.KubeconfigFile),
		Etcd:       etcdclient.Client{URL: "https://127.0.0.1:2379", TLSDir: "/var/lib/rancher/k3s/server/tls/etcd"},
	}
}

// CloudSystem is what [system.New] needs to make the host of [NewCloud].
func CloudSystem() system.Config {
	return system.Config{RunDir: actions.RunDir, Kubeconfig: cloud.Kubeconfig, Kubernetes: kubeclient.New(cloud.Kubeconfig)}
}
