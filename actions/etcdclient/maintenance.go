package etcdclient

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// Field numbers, from etcd's rpc.proto.
const (
	headerField, listField = 1, 2 // of every response; of MemberListResponse and AlarmResponse

	clusterField, selfField, revisionField                      = 1, 2, 3        // of ResponseHeader
	idField, nameField, peerURLsField, learnerField             = 1, 2, 3, 5     // of Member
	sizeField, leaderField, errorsField, inUseField, quotaField = 3, 4, 8, 9, 12 // of StatusResponse
	isLearnerField                                              = 10             // of the same
	raiserField, kindField                                      = 1, 2           // of AlarmMember
	actionField, alarmMemberField, alarmKindField               = 1, 2, 3        // of AlarmRequest
	compactToField, physicalField                               = 1, 2           // of CompactionRequest
	hashAtField                                                 = 1              // of HashKVRequest
	hashField, compactedField                                   = 2, 3           // of HashKVResponse
	targetField                                                 = 1              // of MoveLeaderRequest
	newURLsField                                                = 2              // of MemberUpdateRequest
)

// peerPort is where k3s has its members talk to each other.
const peerPort = 2380

// deactivate is an action of AlarmRequest.
const deactivate = 2

// At implements [actions.Etcd]. All members listen on the same port.
func (c Client) At(address netip.Addr) actions.Etcd {
	own, _ := netip.ParseAddrPort(strings.TrimPrefix(c.URL, "https://")) // with port 0, each call says what is wrong
	c.URL = "https://" + netip.AddrPortFrom(address, own.Port()).String()
	return c
}

// Members implements [actions.Etcd].
func (c Client) Members(ctx context.Context) ([]actions.EtcdMember, error) {
	entries, err := c.list(ctx, "Cluster/MemberList")
	var members []actions.EtcdMember
	for _, entry := range entries {
		m := actions.EtcdMember{ID: actions.MemberID(entry.numbers[idField]), Name: entry.text(nameField), Learner: entry.numbers[learnerField] != 0}
		if peer, err := url.Parse(entry.text(peerURLsField)); err == nil {
			m.Address, _ = netip.ParseAddr(peer.Hostname()) // k3s gives no member a host name
		}
		members = append(members, m)
	}
	return members, c.failed("list the members", err)
}

// Status implements [actions.Etcd].
func (c Client) Status(ctx context.Context) (actions.EtcdStatus, error) {
	answer, err := c.call(ctx, askLimit, "Maintenance/Status", nil)
	if err != nil {
		return actions.EtcdStatus{}, c.failed("get the status", err)
	}
	header, err := decode([]byte(answer.text(headerField)))
	return actions.EtcdStatus{
		Cluster: header.numbers[clusterField], Revision: int64(header.numbers[revisionField]),
		Self: actions.MemberID(header.numbers[selfField]), Leader: actions.MemberID(answer.numbers[leaderField]),
		Size: int64(answer.numbers[sizeField]), InUse: int64(answer.numbers[inUseField]), Quota: int64(answer.numbers[quotaField]),
		Alarmed: slices.ContainsFunc(answer.texts[errorsField], func(text string) bool { return strings.Contains(text, "alarm:") }),
		Learner: answer.numbers[isLearnerField] != 0,
	}, c.failed("get the status", err)
}

// Alarms implements [actions.Etcd].
func (c Client) Alarms(ctx context.Context) ([]actions.EtcdAlarm, error) {
	entries, err := c.list(ctx, "Maintenance/Alarm")
	var alarms []actions.EtcdAlarm
	for _, entry := range entries {
		alarms = append(alarms, actions.EtcdAlarm{Member: actions.MemberID(entry.numbers[raiserField]), Kind: actions.AlarmKind(entry.numbers[kindField])})
	}
	return alarms, c.failed("list the alarms", err)
}

// Compact implements [actions.Etcd]. It returns once this member has freed the pages.
func (c Client) Compact(ctx context.Context, revision int64) error {
	_, err := c.call(ctx, workLimit, "KV/Compact", appendNumber(appendNumber(nil, compactToField, uint64(revision)), physicalField, 1))
	if err != nil && strings.Contains(err.Error(), "required revision has been compacted") {
		return nil
	}
	return c.failed("compact the history", err)
}

// Defragment implements [actions.Etcd].
func (c Client) Defragment(ctx context.Context) error {
	_, err := c.call(ctx, workLimit, "Maintenance/Defragment", nil)
	return c.failed("defragment the file", err)
}

// Hash implements [actions.Etcd].
func (c Client) Hash(ctx context.Context, revision int64) (actions.EtcdHash, error) {
	answer, err := c.call(ctx, workLimit, "Maintenance/HashKV", appendNumber(nil, hashAtField, uint64(revision)))
	return actions.EtcdHash{Sum: uint32(answer.numbers[hashField]), Compacted: int64(answer.numbers[compactedField])}, c.failed("hash the data", err)
}

// Disarm implements [actions.Etcd].
func (c Client) Disarm(ctx context.Context, alarm actions.EtcdAlarm) error {
	request := appendNumber(appendNumber(nil, actionField, deactivate), alarmMemberField, uint64(alarm.Member))
	_, err := c.call(ctx, callLimit, "Maintenance/Alarm", appendNumber(request, alarmKindField, uint64(alarm.Kind)))
	return c.failed("disarm an alarm", err)
}

// Move implements [actions.Etcd].
func (c Client) Move(ctx context.Context, member actions.MemberID, to netip.Addr) error {
	request := appendString(appendNumber(nil, idField, uint64(member)), newURLsField, "https://"+netip.AddrPortFrom(to, peerPort).String())
	_, err := c.call(ctx, callLimit, "Cluster/MemberUpdate", request)
	return c.failed("change a member's address", err)
}

// Remove implements [actions.Etcd].
func (c Client) Remove(ctx context.Context, member actions.MemberID) error {
	_, err := c.call(ctx, callLimit, "Cluster/MemberRemove", appendNumber(nil, idField, uint64(member)))
	return c.failed("remove a member", err)
}

// HandOver implements [actions.Etcd].
func (c Client) HandOver(ctx context.Context, to actions.MemberID) error {
	_, err := c.call(ctx, callLimit, "Maintenance/MoveLeader", appendNumber(nil, targetField, uint64(to)))
	return c.failed("hand over the leadership", err)
}

// list makes a call whose request is empty, and whose answer is a list.
func (c Client) list(ctx context.Context, method string) ([]fields, error) {
	answer, err := c.call(ctx, askLimit, method, nil)
	if err != nil {
		return nil, err
	}
	return answer.messages(listField)
}

// failed names the operation and the member in an error, or returns nil.
func (c Client) failed(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s in etcd at %s: %w", operation, c.URL, err)
}
