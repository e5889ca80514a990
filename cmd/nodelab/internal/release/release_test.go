package release

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
}

func TestServer(t *testing.T) {
	authority, err := NewAuthority()
	require.NoError(t, err)
	server := &Server{Dir: t.TempDir(), Authority: authority, Log: io.Discard}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() { _ = server.ServeHTTPS(listener) }()

	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(authority.PEM()))
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", listener.Addr().String())
		},
	}}
	defer client.CloseIdleConnections()
	get := func(url string) string {
		response, err := client.Get(url)
		if err != nil {
			return "dropped"
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.Status[:4] + string(body)
	}

	write(t, server.Dir, "a.example/v1+k3s1/k3s", "binary")
	write(t, server.Dir, "b.example/index.html", "script")
	assert.Equal(t, "200 binary", get("https://a.example/v1%2Bk3s1/k3s"))
	assert.Equal(t, "200 script", get("https://b.example"))
	assert.Contains(t, get("https://a.example/../b.example/index.html"), "404 ")
	server.Switch(false)
	assert.Equal(t, "dropped", get("https://b.example"))
	server.Switch(true)
	assert.Equal(t, "200 script", get("https://b.example"))
}

func TestAnswer_OnlyHostsWithFiles(t *testing.T) {
	server := &Server{Dir: t.TempDir()}
	write(t, server.Dir, "a.example/file", "")
	ask := func(name string, kind dnsmessage.Type) *dnsmessage.Message {
		question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: kind}
		return server.answer(dnsmessage.Message{Questions: []dnsmessage.Question{question}}, netip.MustParseAddr("192.0.2.1"))
	}
	assert.Equal(t, &dnsmessage.AResource{A: [4]byte{192, 0, 2, 1}}, ask("A.example.", dnsmessage.TypeA).Answers[0].Body)
	assert.Empty(t, ask("a.example.", dnsmessage.TypeAAAA).Answers)
	assert.Equal(t, dnsmessage.RCodeNameError, ask("b.example.", dnsmessage.TypeA).RCode)
}

func TestStock_KeepsTheUsersFiles(t *testing.T) {
	staged, dir := t.TempDir(), t.TempDir()
	for _, name := range []string{"a/supplied", "a/edited", "b/c/untouched"} {
		write(t, staged, name, "the lab's")
	}
	write(t, dir, "a/supplied", "mine")
	stock, err := Plan(staged, dir)
	require.NoError(t, err)
	require.NoError(t, stock.Move(staged, dir))
	require.FileExists(t, filepath.Join(dir, "b/c/untouched"))
	write(t, dir, "a/edited", "mine")

	require.NoError(t, stock.Remove(dir))
	assert.NoDirExists(t, filepath.Join(dir, "b"))
	for _, name := range []string{"a/supplied", "a/edited"} {
		text, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, "mine", string(text))
	}
}
