package pillar

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// proxyLog lists, in a node, each tunnel that was asked for in this boot.
const proxyLog = "/run/lab/proxy.log"

// followProxy keeps the management proxy bound, unless the lab holds it back.
// The pods' address exists only once the kube container has put it on cni0.
func (a *Agent) followProxy() error {
	wanted := a.Edition.Proxy && absent(Controller(ControllerDir).proxyOffFile(a.Device.Name))
	for i, address := range [len(a.proxies)]string{"127.0.0.1:5443", "169.254.100.1:5443"} {
		switch server := a.proxies[i]; {
		case server != nil && !wanted:
			server.Close()
			a.proxies[i] = nil
		case server == nil && wanted:
			listener, err := net.Listen("tcp", address)
			if errors.Is(err, unix.EADDRNOTAVAIL) {
				continue
			} else if err != nil {
				return fmt.Errorf("management proxy: %w", err)
			}
			server = &http.Server{Handler: proxy{log: proxyLog}, ReadHeaderTimeout: time.Minute}
			a.proxies[i] = server
			go func() { _ = server.Serve(listener) }() // ends when the server is closed
		}
	}
	return nil
}

// proxy makes tunnels. Like pillar's, it forwards no plain HTTP.
type proxy struct{ log string }

func (p proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		p.note(r, "refused")
		http.Error(w, "only CONNECT", http.StatusMethodNotAllowed)
		return
	}
	far, err := (&net.Dialer{Timeout: time.Minute}).DialContext(r.Context(), "tcp", r.Host)
	if err != nil {
		p.note(r, "failed")
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	p.note(r, "from "+far.LocalAddr().String())
	// A failure in either direction only ends the tunnel.
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(far, buffered)
		far.Close()
	}()
	_, _ = io.Copy(near, far)
}

func (p proxy) note(r *http.Request, outcome string) {
	if log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err == nil {
		fmt.Fprintln(log, r.Method, r.Host, outcome)
		log.Close()
	}
}
