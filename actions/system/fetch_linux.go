package system

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	connectLimit = 5 * time.Second
	stallLimit   = 30 * time.Second
	maxRedirects = 10
)

type network struct {
	// stall is how long a server may stay silent.
	stall time.Duration
	// resolver is nil for the system's.
	resolver *net.Resolver
}

func (n network) Accepts(ctx context.Context, path string) error {
	conn, err := (&net.Dialer{Timeout: connectLimit}).DialContext(ctx, "unix", path)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (n network) Fetch(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	d := &download{verb: strings.ToLower(cmp.Or(r.Method, http.MethodGet)), url: r.URL, stall: n.stall, cancel: cancel}
	if u, err := url.Parse(r.URL); err == nil {
		d.url = u.Redacted()
	}
	d.watchdog = time.AfterFunc(n.stall, func() { cancel(fmt.Errorf("nothing received for %v", n.stall)) })
	defer d.watchdog.Stop()
	body, surplus, err := n.get(ctx, r, d.watchdog)
	if err != nil {
		cancel(nil)
		return nil, d.failure(err)
	}
	d.body = body
	if _, err := io.CopyN(io.Discard, d, surplus); err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// get also returns how many bytes of the body were not asked for, since not every server knows of ranges.
func (n network) get(ctx context.Context, r actions.Request, watchdog *time.Timer) (body io.ReadCloser, surplus int64, err error) {
	var tunnels *url.URL
	// The system's certificate authorities are read at the first TLS handshake.
	transport := &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		// A server's silence counts from when it is reached, anew at each redirect.
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			watchdog.Stop()
			conn, err := n.dial(ctx, address, tunnels)
			if err == nil {
				watchdog.Reset(n.stall)
			}
			return conn, err
		},
	}
	if r.Socket != "" {
		watchdog.Stop()
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetUnencryptedHTTP2(true)
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", r.Socket)
		}
	}
	if r.Proxy != "" {
		proxy, err := url.Parse(r.Proxy)
		switch {
		case err != nil || proxy.Host == "":
			// The proxy is not quoted, since it may hold a password.
			return nil, 0, errors.New("the proxy is not a URL like http://host:port")
		case r.Tunnel:
			tunnels = proxy
		default:
			transport.Proxy = http.ProxyURL(proxy)
		}
	}
	if transport.TLSClientConfig, err = tlsConfig(r.TLS); err != nil {
		return nil, 0, err
	}
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, bytes.NewReader(r.Body))
	if err != nil {
		return nil, 0, err
	}
	for name, value := range r.Header {
		request.Header.Set(name, value)
	}
	if r.From > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", r.From))
	}
	response, err := (&http.Client{Transport: transport, CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		return nil, 0, err
	}
	switch code := response.StatusCode; {
	case code == http.StatusOK, code/100 == 2 && request.Method != http.MethodGet:
		return response.Body, r.From, nil
	case code == http.StatusPartialContent && r.From > 0 && strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", r.From)):
		return response.Body, 0, nil
	case code == http.StatusRequestedRangeNotSatisfiable && r.From > 0:
		return http.NoBody, 0, response.Body.Close()
	}
	response.Body.Close()
	return nil, 0, statusError(response.StatusCode)
}

type statusError int

func (s statusError) Error() string { return fmt.Sprintf("%d %s", int(s), http.StatusText(int(s))) }

func (s statusError) Is(target error) bool {
	return s == http.StatusNotFound && target == actions.ErrNotFound || s == http.StatusUnauthorized && target == actions.ErrUnauthorized
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	switch {
	case len(earlier) > maxRedirects:
		return fmt.Errorf("more than %d redirects", maxRedirects)
	case earlier[0].URL.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("redirected away from HTTPS")
	}
	return nil
}

// download is a response body that fails when the server falls silent. Time
// that the reader spends elsewhere does not count.
type download struct {
	verb, url string
	body      io.ReadCloser
	stall     time.Duration
	watchdog  *time.Timer
	cancel    context.CancelCauseFunc
}

func (d *download) Read(p []byte) (int, error) {
	d.watchdog.Reset(d.stall)
	defer d.watchdog.Stop()
	n, err := d.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.failure(err)
	}
	return n, err
}

func (d *download) Close() error {
	defer d.cancel(nil)
	return d.body.Close()
}

// failure names the URL that was asked for, in place of a redirect's long, signed one.
func (d *download) failure(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return fmt.Errorf("%s %s: %w", d.verb, d.url, err)
}
