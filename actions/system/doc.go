// Package system implements the edges of package actions for a Linux host.
//
//	host := system.New(system.Config{
//		RunDir:     "/run/nodefsm",
//		Kubeconfig: "/etc/rancher/k3s/k3s.yaml",
//		EtcdURL:    "https://127.0.0.1:2379",
//		EtcdTLSDir: "/var/lib/rancher/k3s/server/tls/etcd",
//	})
//
// The files that a Config names need not exist yet. Credentials are read at
// each call, because joining a cluster replaces them all.
package system
