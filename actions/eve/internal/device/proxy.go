package device

import (
	"net/url"

	"golang.org/x/net/http/httpproxy"

	"github.com/nodefsm/nodefsm/actions/fetch"
)

// Pillar's management proxy keeps downloads off links that cost too much.
const (
	proxyPort = 5443
	proxyURL  = "http://127.0.0.1:5443"
	noProxy   = "127.0.0.0/8,10.42.0.0/16,10.43.0.0/16,169.254.0.0/16,localhost,.svc,.cluster.local"

	// ProxyOffFlag is an operator's leave to go around it, for one boot.
	ProxyOffFlag Marker = "/run/kube/mgmtproxy-disable"
)

// Proxied reports whether downloads must go through the management proxy, which
// pillar may not have started yet. A bound port counts too, for an older EVE
// that has been given the proxy.
func (d *Device) Proxied() bool {
	if d.Has(ProxyOffFlag) {
		return false
	}
	if d.Since(June) {
		return true
	}
	listening, _ := d.Network.Listening(proxyPort) // if that cannot be told, the edition stands
	return listening
}

// ProxyEnv returns the environment of a program that reaches the internet.
func (d *Device) ProxyEnv() []string {
	if !d.Proxied() {
		return nil
	}
	return []string{"HTTPS_PROXY=" + proxyURL, "NO_PROXY=" + d.unproxied()}
}

// unproxied lists what is on the node or in its cluster, where the proxy does not reach.
func (d *Device) unproxied() string {
	if join, err := d.Join(); err == nil {
		return noProxy + "," + join.Address.String()
	}
	return noProxy
}

// Fetcher returns the way to published files.
func (d *Device) Fetcher() fetch.Fetcher {
	return fetch.Fetcher{Host: d.Host, Sources: d.Settings.Sources, Tunnel: d.proxyFor}
}

func (d *Device) proxyFor(address string) string {
	if !d.Proxied() {
		return ""
	}
	if u, err := url.Parse(address); err == nil { // if not, the download says why
		rules := httpproxy.Config{HTTPProxy: proxyURL, HTTPSProxy: proxyURL, NoProxy: d.unproxied()}
		if proxy, err := rules.ProxyFunc()(u); proxy == nil && err == nil {
			return ""
		}
	}
	return proxyURL
}
