package etcdclient

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// serve returns a client of an HTTP/2 server that demands a certificate.
func serve(t *testing.T, handler http.HandlerFunc) Client {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)

	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	certificate := &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}
	c := Client{URL: server.URL, TLSDir: t.TempDir()}
	for name, block := range map[string]*pem.Block{
		"server-ca.crt": certificate, "client.crt": certificate, "client.key": {Type: "PRIVATE KEY", Bytes: key},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(c.TLSDir, name), pem.EncodeToMemory(block), 0o600))
	}
	return c
}

func answer(frame string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		_, _ = io.WriteString(w, frame)
	}
}

func expect(t *testing.T, method, frame string, then http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, "HTTP/2.0 /etcdserverpb."+method+" application/grpc", r.Proto+" "+r.URL.Path+" "+r.Header.Get("Content-Type"))
		assert.Equal(t, frame, string(body))
		then(w, r)
	}
}

func TestKeys(t *testing.T) {
	const header, first, second, count = "\x0a\x02\x18\x07", "\x12\x08\x0a\x04/a/1\x10\x02", "\x12\x06\x0a\x04/a/2", "\x20\x02"
	c := serve(t, expect(t, "KV/Range", "\x00\x00\x00\x00\x0c"+"\x0a\x03/a/"+"\x12\x03/a0"+"\x40\x01",
		answer("\x00\x00\x00\x00\x18"+header+first+second+count)))
	keys, err := c.Keys(t.Context(), "/a/")
	require.NoError(t, err)
	assert.Equal(t, []string{"/a/1", "/a/2"}, keys)
}

func TestDelete_NamesOneKeyAndNoRange(t *testing.T) {
	c := serve(t, expect(t, "KV/DeleteRange", "\x00\x00\x00\x00\x06\x0a\x04/a/1", answer("\x00\x00\x00\x00\x00")))
	require.NoError(t, c.Delete(t.Context(), "/a/1"))
}

func TestPrefixEnd(t *testing.T) {
	for prefix, end := range map[string]string{"a": "b", "a\x7f": "a\x80", "a\xff": "b", "\xff": "\x00", "": "\x00"} {
		assert.Equal(t, end, prefixEnd(prefix))
	}
}

func TestBadAnswers(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"etcdserver: no leader (gRPC status 14)": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Grpc-Status", "14")
			w.Header().Set("Grpc-Message", "etcdserver:%20no leader")
		},
		"not gRPC (HTTP 404":         http.NotFound,
		"not one plain gRPC message": answer("\x00\x00\x00\x00\x09\x12"),
		"unexpected EOF":             answer("\x00\x00\x00\x00\x02\x12\x05"),
		"longer than 4 MiB":          answer(string(make([]byte, maxAnswer+1))),
	} {
		_, err := serve(t, handler).Keys(t.Context(), "/a/")
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "list /a/ in etcd")
	}
}

func TestBadCredentials(t *testing.T) {
	c := serve(t, http.NotFound)
	require.NoError(t, os.Remove(filepath.Join(c.TLSDir, "client.key")))
	require.ErrorContains(t, c.Delete(t.Context(), "k"), "client.key")
	require.NoError(t, os.Truncate(filepath.Join(c.TLSDir, "server-ca.crt"), 0))
	require.ErrorContains(t, c.Delete(t.Context(), "k"), "server-ca.crt holds no certificate")
}
