// Package etcdclient makes the few calls of etcd's API that a node needs. They are
// plain gRPC over HTTP/2: etcd's own client would double the size of the runner.
package etcdclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

const (
	callLimit = 10 * time.Second
	// askLimit is for what a member answers from its memory, and workLimit for what rewrites its file.
	askLimit, workLimit = 3 * time.Second, 10 * time.Minute
	maxAnswer           = 4 << 20
	// frameHeader is a compression flag and a 32-bit length.
	frameHeader = 5
)

// Client implements actions.Etcd. It reads its credentials at each call and
// keeps no connection.
type Client struct {
	// URL is the member's HTTPS client address.
	URL string
	// TLSDir holds server-ca.crt, client.crt and client.key.
	TLSDir string
}

// Keys lists the keys that start with prefix, in order.
func (c Client) Keys(ctx context.Context, prefix string) ([]string, error) {
	var keys []string
	answer, err := c.call(ctx, callLimit, "KV/Range", rangeRequest(prefix))
	if err == nil {
		keys, err = rangeKeys(answer)
	}
	return keys, c.failed("list "+prefix, err)
}

// Delete deletes one key. A missing one is no error.
func (c Client) Delete(ctx context.Context, key string) error {
	_, err := c.call(ctx, callLimit, "KV/DeleteRange", deleteRequest(key))
	return c.failed("delete "+key, err)
}

// call makes one unary call.
func (c Client) call(ctx context.Context, limit time.Duration, method string, message []byte) (fields, error) {
	var answer []byte
	if err := c.send(ctx, limit, method, message, func(response *http.Response) (err error) {
		answer, err = readAnswer(response)
		return err
	}); err != nil {
		return fields{}, err
	}
	return decode(answer)
}

func (c Client) send(ctx context.Context, limit time.Duration, method string, message []byte, read func(*http.Response) error) error {
	credentials, err := c.credentials()
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: credentials, Protocols: new(http.Protocols), DisableKeepAlives: true}
	transport.Protocols.SetHTTP2(true)
	defer transport.CloseIdleConnections()

	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(frame))
	if err != nil {
		return err
	}
	request.URL.Path = "/etcdserverpb." + method
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("TE", "trailers")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return read(response)
}

func readAnswer(response *http.Response) ([]byte, error) {
	frame, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	if err != nil {
		return nil, err
	}
	if len(frame) > maxAnswer {
		return nil, fmt.Errorf("the answer is longer than %d MiB", maxAnswer>>20)
	}
	if err := outcome(response); err != nil {
		return nil, err
	}
	if len(frame) < frameHeader || frame[0] != 0 || int(binary.BigEndian.Uint32(frame[1:])) != len(frame)-frameHeader {
		return nil, errors.New("the answer is not one plain gRPC message")
	}
	return frame[frameHeader:], nil
}

// outcome is that of a call whose answer has been read.
func outcome(response *http.Response) error {
	status := response.Trailer
	if status.Get("Grpc-Status") == "" {
		status = response.Header // where a call that fails at once has it
	}
	switch code := status.Get("Grpc-Status"); code {
	case "0":
		return nil
	case "":
		return fmt.Errorf("the answer is not gRPC (HTTP %s)", response.Status)
	default:
		reason, _ := url.PathUnescape(status.Get("Grpc-Message"))
		return fmt.Errorf("%s (gRPC status %s)", reason, code)
	}
}

func (c Client) credentials() (*tls.Config, error) {
	caFile := filepath.Join(c.TLSDir, "server-ca.crt")
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", caFile)
	}
	pair, err := tls.LoadX509KeyPair(filepath.Join(c.TLSDir, "client.crt"), filepath.Join(c.TLSDir, "client.key"))
	if err != nil {
		return nil, fmt.Errorf("load the client certificate in %s: %w", c.TLSDir, err)
	}
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}, nil
}
