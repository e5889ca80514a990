// Package release stands in for the download sites and registries that a node
// reaches: a name server and an HTTPS server over one directory, laid out as <host>/<path>.
package release

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"
)

// Server serves whatever Dir holds at the moment of each request.
type Server struct {
	Dir       string
	Authority *Authority
	// Log gets one line for each request, answered or not.
	Log io.Writer

	off atomic.Bool
}

// Switch turns the server on or off. While off it logs each request and drops
// the connection.
func (s *Server) Switch(on bool) { s.off.Store(!on) }

// ServeHTTPS answers on listener until that is closed.
func (s *Server) ServeHTTPS(listener net.Listener) error {
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	return server.Serve(tls.NewListener(listener, &tls.Config{GetCertificate: s.Authority.certify}))
}

// ServeHTTP serves one file. A directory stands for its index.html.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	log := func(outcome string) {
		fmt.Fprintf(s.Log, "%s %s %s https://%s%s %s\n",
			time.Now().UTC().Format(time.RFC3339), r.RemoteAddr, r.Method, r.Host, r.URL.EscapedPath(), outcome)
	}
	if s.off.Load() {
		log("off")
		panic(http.ErrAbortHandler)
	}
	name, isManifest := Locate(strings.TrimSuffix(r.Host, ":443"), path.Clean("/"+r.URL.Path))
	file, err := s.open(name)
	if err != nil {
		log("missing")
		http.NotFound(w, r)
		return
	}
	defer file.Close()
	log("served")
	if isManifest {
		w.Header().Set("Content-Type", ManifestType)
	}
	http.ServeContent(w, r, r.URL.Path, time.Time{}, file)
}

func (s *Server) open(name string) (io.ReadSeekCloser, error) {
	files := os.DirFS(s.Dir)
	if info, err := fs.Stat(files, name); err == nil && info.IsDir() {
		name = path.Join(name, "index.html")
	}
	file, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	seekable, ok := file.(io.ReadSeekCloser)
	if !ok {
		return nil, errors.Join(errors.ErrUnsupported, file.Close())
	}
	return seekable, nil
}
