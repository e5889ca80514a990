package etcd_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/etcd"
	"github.com/nodefsm/nodefsm/actions/files"
)

// gateway answers every call alike.
type gateway struct {
	actions.Network
	answer string
}

func (g gateway) Fetch(context.Context, actions.Request) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(g.answer)), nil
}

func piece(blob string) string {
	return fmt.Sprintf(`{"result": {"blob": %q}}`+"\n", base64.StdEncoding.EncodeToString([]byte(blob)))
}

func TestCopyTo_TakesOnlyAWholeSnapshot(t *testing.T) {
	sum := sha256.Sum256([]byte("database"))
	for answer, whole := range map[string]bool{
		piece("data") + piece("base") + piece(string(sum[:])):      true,
		piece("data") + piece("bass") + piece(string(sum[:])):      false,
		piece("data") + piece("base"):                              false,
		piece("data") + `{"error": {"message": "server stopped"}}`: false,
		piece("data") + `{"result": {"bl`:                          false,
		"":                                                         false,
	} {
		actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
			fsys := actionstest.NewFS(clock, actionstest.NewDisk())
			for name := range strings.FieldsSeq("snap/db snap/1.snap wal/1.wal wal/0.tmp") {
				require.NoError(t, files.Write(fsys, "/live/member/"+name, []byte("in use"), 0o600))
			}
			err := etcd.Member{Host: actions.Host{FS: fsys, Network: gateway{answer: answer}}, Dir: "/live"}.CopyTo(ctx, "/copy")
			require.Equal(t, whole, err == nil, "%s: %v", answer, err)
			for name, want := range map[string]string{"snap/db": "database", "wal/1.wal": "in use", "wal/0.tmp": ""} {
				content, _ := files.Read(fsys, "/copy/member/"+name, 100)
				if !whole {
					want = ""
				}
				assert.Equal(t, want, string(content), name)
			}
		})
	}
}
