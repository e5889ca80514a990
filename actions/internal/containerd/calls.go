package containerd

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	// A gRPC message starts with a flag and its length.
	frameHeader = 5
	answerLimit = 16 << 20
	askLimit    = 10 * time.Second
)

// Answers returns nil if containerd can read its store. It starts no process.
func (r Runtime) Answers(ctx context.Context) error {
	// Not its version, which fails for good once a power cut has emptied its UUID.
	_, err := r.ask(ctx, "containerd.services.namespaces.v1.Namespaces/List", "list its namespaces", nil)
	return err
}

// ServesKubelet returns nil once the CRI plugin is up. containerd runs on if that fails to load.
func (r Runtime) ServesKubelet(ctx context.Context) error {
	_, err := r.ask(ctx, "runtime.v1.RuntimeService/Version", "serve the kubelet", nil)
	return err
}

// Running returns a test of whether the container with an ID ran at the time of this call.
func (r Runtime) Running(ctx context.Context) (func(id string) bool, error) {
	// This is ListContainersRequest{filter: {state: {state: CONTAINER_RUNNING}}}. The answer holds each ID as text.
	list, err := r.ask(ctx, "runtime.v1.RuntimeService/ListContainers", "list its containers", []byte("\x0a\x04\x12\x02\x08\x01"))
	return func(id string) bool { return bytes.Contains(list, []byte(id)) }, err
}

// Pull has containerd fetch and unpack an image as it does for the kubelet, unless it has that image.
func (r Runtime) Pull(ctx context.Context, image string) error {
	request := firstField(firstField([]byte(image))) // both calls take {image: {image: NAME}}
	if status, err := r.ask(ctx, "runtime.v1.ImageService/ImageStatus", "look for it", request); err != nil || len(status) > 0 {
		return err
	}
	_, err := r.call(ctx, "runtime.v1.ImageService/PullImage", "pull it", request)
	return err
}

// firstField encodes a protobuf message whose field 1 is a string or a message.
func firstField(content []byte) []byte {
	return append(binary.AppendUvarint([]byte{0x0a}, uint64(len(content))), content...)
}

// ask is call for what containerd answers at once.
func (r Runtime) ask(ctx context.Context, method, purpose string, message []byte) ([]byte, error) {
	ctx, cancel := actions.WithTimeout(ctx, r.Host.Clock, askLimit)
	defer cancel()
	return r.call(ctx, method, purpose, message)
}

// call sends one gRPC message, and returns the one that answers it.
func (r Runtime) call(ctx context.Context, method, purpose string, message []byte) ([]byte, error) {
	body, err := r.Host.Network.Fetch(ctx, actions.Request{
		Method: http.MethodPost, URL: "http://containerd/" + method, Socket: r.Socket,
		Header: map[string]string{"Content-Type": "application/grpc", "TE": "trailers"},
		Body:   append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...),
	})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	answer, err := io.ReadAll(io.LimitReader(body, answerLimit))
	if err != nil {
		return nil, err
	} else if len(answer) < frameHeader { // a failure has no message
		return nil, fmt.Errorf("containerd cannot %s", purpose)
	}
	return answer[frameHeader:], nil
}
