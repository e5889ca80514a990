package node

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/actions/system"
)

// EVESystem is what [system.New] needs to make the host of [NewEVE].
func EVESystem() system.Config {
	return system.Config{RunDir: actions.RunDir, Kubeconfig: actions.KubeconfigFile, EtcdURL: eve.EtcdURL, EtcdTLSDir: eve.EtcdTLSDir}
}

// CloudSystem is what [system.New] needs to make the host of [NewCloud].
func CloudSystem() system.Config {
	return system.Config{RunDir: actions.RunDir, Kubeconfig: cloud.Kubeconfig}
}
