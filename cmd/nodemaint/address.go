package main

import (
	"net"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// hostOf returns where the other replicas can reach a listener. They cannot resolve
// a pod's name, so the address from which it reaches the API server comes first.
func hostOf(listener net.Listener, kubeconfig clientcmd.ClientConfig) (string, error) {
	if ip := listener.Addr().(*net.TCPAddr).IP; !ip.IsUnspecified() {
		return ip.String(), nil
	}
	config, err := kubeconfig.ClientConfig()
	if err != nil {
		return "", err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return "", err
	}
	// This only looks the route up, and sends nothing.
	route, err := net.Dial("udp", net.JoinHostPort(server.Hostname(), "443"))
	if err != nil {
		return os.Hostname()
	}
	defer route.Close()
	ip := route.LocalAddr().(*net.UDPAddr).IP
	if name, err := os.Hostname(); err == nil && ip.IsLoopback() {
		if _, err := net.LookupHost(name); err == nil {
			return name, nil // the others may be on hosts that each have an API server
		}
	}
	return ip.String(), nil
}
