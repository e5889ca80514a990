package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// corruptMark keeps the verdict of an alarm or a vote with the data that it is about. Neither can be
// asked for while k3s is stopped, and an alarm has to end before the others can take this member back.
const corruptMark = etcdMember + "/corrupt"

// corruption is known again by its words, in a cure that was stored.
func corruption() actions.Damage {
	return actions.Damage{Part: actions.PartEtcd, Path: etcdBackend, Why: "etcd's hashes show that this member is corrupt"}
}

// markCorrupt sees to it that k3s never starts on this data again.
func (s *Steps) markCorrupt() error {
	if found, err := files.Exists(s.FS, etcdMember); !found {
		return err
	}
	return files.Write(s.FS, corruptMark, []byte(corruption().Why+"\n"), 0o600)
}

// keepVerdict is for a member that is alone. If its own etcd has called it corrupt, it stores
// both findings, which must outlast a cure in vain: that etcd will not answer again.
func (s *Steps) keepVerdict(damage actions.Damage) error {
	if damage != corruption() {
		return nil
	}
	if err := s.Amend(withoutMembers); err != nil {
		return err
	}
	return s.markCorrupt()
}

// refuseCorrupt returns the damage if the data is so marked.
func (s *Steps) refuseCorrupt() error {
	if marked, err := files.Exists(s.FS, corruptMark); !marked {
		return err
	}
	return corruption()
}

// ownCorruption returns the alarms that name this node's member, as some member lists them.
func (s *Steps) ownCorruption(ctx context.Context, etcd actions.Etcd) []actions.EtcdAlarm {
	members, _ := etcd.Members(ctx) // a silent one tells of none
	alarms, _ := etcd.Alarms(ctx)
	return slices.DeleteFunc(alarms, func(a actions.EtcdAlarm) bool {
		return a.Kind != actions.Corrupt ||
			!slices.ContainsFunc(members, func(m actions.EtcdMember) bool { return m.ID == a.Member && s.ownsMember(m.Name) })
	})
}

// halted reports whether a member knows of an alarm that calls any member corrupt. A silent one tells of none.
func halted(ctx context.Context, etcd actions.Etcd) bool {
	if status, _ := etcd.Status(ctx); !status.Alarmed {
		return false
	}
	alarms, _ := etcd.Alarms(ctx)
	return slices.ContainsFunc(alarms, func(a actions.EtcdAlarm) bool { return a.Kind == actions.Corrupt })
}

// corruptionStands is [halted] for this node's cluster. A learner's etcd lists no alarm, so it asks its peers.
func (s *Steps) corruptionStands(ctx context.Context) bool {
	if !s.Memory().Learner {
		return halted(ctx, s.Etcd)
	}
	return slices.ContainsFunc(s.quorumPeers(), func(peer netip.Addr) bool { return halted(ctx, s.Etcd.At(peer)) })
}

// haltedByAlarm fails while the alarm CORRUPT stands. The API goes on passing for ready then, since etcd
// still answers reads. It asks only on a node that is not known to be ready, as one whose writes fail is not.
func (s *Steps) haltedByAlarm(ctx context.Context) error {
	if s.Memory().Stage.Clustered() && !s.readiness().Ready && halted(ctx, s.Etcd) {
		return errors.New("etcd has raised the alarm CORRUPT")
	}
	return nil
}

// othersLead reports whether the other voters are a majority that has a leader. It asks
// etcd, since an API that answers may owe its quorum to this member.
func (s *Steps) othersLead(ctx context.Context) bool {
	members, _ := s.Etcd.Members(ctx) // with none, there is no majority
	voters := slices.DeleteFunc(members, func(m actions.EtcdMember) bool { return m.Learner })
	led := 0
	for _, m := range voters {
		if status, _ := s.Etcd.At(m.Address).Status(ctx); status.Leader != 0 && !s.ownsMember(m.Name) {
			led++
		}
	}
	return 2*led > len(voters)
}

// disarmCorruption lets the others work again, now that the member which differs from them is stopped.
func (s *Steps) disarmCorruption(ctx context.Context) {
	for _, peer := range s.Memory().Peers {
		etcd := s.Etcd.At(peer)
		if status, _ := etcd.Status(ctx); status.Alarmed { // a silent one is not
			for _, alarm := range s.ownCorruption(ctx, etcd) {
				err := s.markCorrupt()
				if err == nil {
					err = etcd.Disarm(ctx, alarm)
				}
				s.tolerate("an end to the alarm", err)
			}
		}
	}
}

// absentCorrupt returns a member that an alarm calls corrupt, and that is not there to mend
// itself. It is the zero value unless this member leads, so that only one acts.
func (s *Steps) absentCorrupt(ctx context.Context) (absent actions.EtcdMember, err error) {
	own, err := s.Etcd.Status(ctx)
	if err != nil || !own.Alarmed || own.Leader != own.Self {
		return absent, err
	}
	alarms, err := s.Etcd.Alarms(ctx)
	members, listErr := s.Etcd.Members(ctx)
	if err := cmp.Or(err, listErr); err != nil {
		return absent, err
	}
	for _, alarm := range alarms {
		i := slices.IndexFunc(members, func(m actions.EtcdMember) bool { return m.ID == alarm.Member })
		if alarm.Kind != actions.Corrupt {
			continue
		} else if i < 0 { // an alarm outlasts its member
			return actions.EtcdMember{ID: alarm.Member}, nil
		} else if _, silent := s.Etcd.At(members[i].Address).Status(ctx); silent != nil {
			return members[i], context.Cause(ctx)
		}
	}
	return absent, nil
}

// checkAlarm is the [check] of [actions.PartAlarm].
func (s *Steps) checkAlarm(ctx context.Context) error {
	if ago, _ := s.lastContact(); ago < strangerPatience || !s.onEtcd() {
		return nil
	}
	absent, err := s.absentCorrupt(ctx)
	if err != nil || absent.ID == 0 {
		return err
	}
	return actions.Damage{Path: EtcdDir, Why: fmt.Sprintf("the alarm CORRUPT stops it, over the silent member %s", cmp.Or(absent.Name, "that it has removed"))}
}

// ExpelMember implements [actions.MemberHealer].
func (s *Steps) ExpelMember(ctx context.Context) error {
	absent, err := s.absentCorrupt(ctx)
	if err == nil && absent.Address.IsValid() {
		err = s.Etcd.Remove(ctx, absent.ID) // or it could come back, and serve its data
	}
	if err != nil || absent.ID == 0 {
		return err
	}
	return s.Etcd.Disarm(ctx, actions.EtcdAlarm{Member: absent.ID, Kind: actions.Corrupt})
}
