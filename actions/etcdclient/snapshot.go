package etcdclient

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
)

// blobField is that of SnapshotResponse.
const blobField = 3

// Snapshot implements [actions.Etcd]. It holds one piece in memory at a time.
func (c Client) Snapshot(ctx context.Context, w io.Writer) error {
	return c.failed("take a snapshot", c.send(ctx, workLimit, "Maintenance/Snapshot", nil, func(response *http.Response) error {
		for header := make([]byte, frameHeader); ; {
			if _, err := io.ReadFull(response.Body, header); errors.Is(err, io.EOF) {
				return outcome(response)
			} else if err != nil {
				return err
			}
			size := binary.BigEndian.Uint32(header[1:])
			if header[0] != 0 || size > maxAnswer {
				return errors.New("the answer is not a stream of plain gRPC messages")
			}
			message := make([]byte, size)
			if _, err := io.ReadFull(response.Body, message); err != nil {
				return err
			}
			piece, err := decode(message)
			if err == nil {
				_, err = io.WriteString(w, piece.text(blobField))
			}
			if err != nil {
				return err
			}
		}
	}))
}
