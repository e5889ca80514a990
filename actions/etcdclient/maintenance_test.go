package etcdclient

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

// framed puts gRPC's header before a short message.
func framed(message string) string {
	return "\x00\x00\x00\x00" + string([]byte{byte(len(message))}) + message
}

func TestMembers(t *testing.T) {
	const voter = "\x12\x27\x08\x07\x12\x0bn1-0123abcd\x1a\x16https://192.0.2.1:2380"
	const learner = "\x12\x20\x08\x09\x1a\x1ahttps://[2001:db8::2]:2380\x28\x01"
	members, err := serve(t, expect(t, "Cluster/MemberList", framed(""), answer(framed(voter+learner)))).Members(t.Context())
	require.NoError(t, err)
	require.Equal(t, []actions.EtcdMember{
		{ID: 7, Name: "n1-0123abcd", Address: netip.MustParseAddr("192.0.2.1")},
		{ID: 9, Address: netip.MustParseAddr("2001:db8::2"), Learner: true},
	}, members)
	assert.Equal(t, "n1", members[0].Node())
	assert.Empty(t, members[1].Node())
}

func TestStatus_OfAPeer(t *testing.T) {
	const header, rest = "\x0a\x06\x08\x01\x10\x07\x18\x2a", "\x18\x64\x20\x09\x48\x32\x60\x78"
	for problem, alarmed := range map[string]bool{"\x42\x19memberID:7 alarm:NOSPACE ": true, "\x42\x15etcdserver: no leader": false} {
		c := serve(t, expect(t, "Maintenance/Status", framed(""), answer(framed(header+problem+rest))))
		status, err := c.At(netip.MustParseAddr("127.0.0.1")).Status(t.Context())
		require.NoError(t, err)
		assert.Equal(t, actions.EtcdStatus{Cluster: 1, Self: 7, Leader: 9, Revision: 42, Size: 100, InUse: 50, Quota: 120, Alarmed: alarmed}, status)
	}
}

func TestStatus_OfALearner(t *testing.T) {
	status, err := serve(t, expect(t, "Maintenance/Status", framed(""), answer(framed("\x50\x01")))).Status(t.Context())
	require.NoError(t, err)
	assert.True(t, status.Learner)
}

func TestAlarms(t *testing.T) {
	alarms, err := serve(t, expect(t, "Maintenance/Alarm", framed(""), answer(framed("\x12\x04\x08\x07\x10\x01")))).Alarms(t.Context())
	require.NoError(t, err)
	require.Equal(t, []actions.EtcdAlarm{{Member: 7, Kind: actions.NoSpace}}, alarms)
	require.NoError(t, serve(t, expect(t, "Maintenance/Alarm", framed("\x08\x02\x10\x07\x18\x01"), answer(framed("")))).Disarm(t.Context(), alarms[0]))
}

func TestHash(t *testing.T) {
	hash, err := serve(t, expect(t, "Maintenance/HashKV", framed("\x08\x2a"), answer(framed("\x10\x07\x18\x09")))).Hash(t.Context(), 42)
	require.NoError(t, err)
	assert.Equal(t, actions.EtcdHash{Sum: 7, Compacted: 9}, hash)
}

func TestCompact_HistoryIsGoneAlready(t *testing.T) {
	c := serve(t, expect(t, "KV/Compact", framed("\x08\x2a\x10\x01"), func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Grpc-Status", "11")
		w.Header().Set("Grpc-Message", "etcdserver: mvcc: required revision has been compacted")
	}))
	require.NoError(t, c.Compact(t.Context(), 42))
}

func TestDefragmentAndHandOver(t *testing.T) {
	require.NoError(t, serve(t, expect(t, "Maintenance/Defragment", framed(""), answer(framed("")))).Defragment(t.Context()))
	require.NoError(t, serve(t, expect(t, "Maintenance/MoveLeader", framed("\x08\x09"), answer(framed("")))).HandOver(t.Context(), 9))
}

func TestMove_NamesThePeerURL(t *testing.T) {
	c := serve(t, expect(t, "Cluster/MemberUpdate", "\x00\x00\x00\x00\x1a"+"\x08\x07\x12\x16https://192.0.2.1:2380", answer("\x00\x00\x00\x00\x00")))
	require.NoError(t, c.Move(t.Context(), 7, netip.MustParseAddr("192.0.2.1")))
}

func TestSnapshot_JoinsThePiecesAndFailsIfTheyBreakOff(t *testing.T) {
	const pieces = "\x00\x00\x00\x00\x06\x10\x01\x1a\x02ab" + "\x00\x00\x00\x00\x03\x1a\x01c"
	var file strings.Builder
	require.NoError(t, serve(t, expect(t, "Maintenance/Snapshot", "\x00\x00\x00\x00\x00", answer(pieces))).Snapshot(t.Context(), &file))
	assert.Equal(t, "abc", file.String())
	assert.Error(t, serve(t, answer(pieces[:len(pieces)-1])).Snapshot(t.Context(), &file))
}
