package k3s

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// etcd is a client of one etcd server's JSON gateway.
type etcd struct {
	url  string
	http *http.Client
}

type keyValue struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value,omitempty"`
}

type member struct {
	ID        string   `json:"ID,omitempty"`
	Name      string   `json:"name,omitempty"`
	PeerURLs  []string `json:"peerURLs,omitempty"`
	IsLearner bool     `json:"isLearner,omitempty"`
}

func (e *etcd) call(ctx context.Context, method string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url+"/v3/"+method, bytes.NewReader(body))
	if err != nil {
		return err
	}
	answer, err := send(e.http, request)
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal(answer, out)
}

// ready returns nil if the server is a voter and has a quorum.
func (e *etcd) ready(ctx context.Context) error {
	_, err := e.list(ctx, bootstrapPrefix)
	return err
}

// list returns the keys under a prefix that ends in a slash.
func (e *etcd) list(ctx context.Context, prefix string) ([]keyValue, error) {
	query := struct {
		From  []byte `json:"key"`
		To    []byte `json:"range_end"`
		Limit int    `json:"limit"`
	}{[]byte(prefix), []byte(prefix[:len(prefix)-1] + string('/'+1)), 50}
	var all []keyValue
	for {
		var page struct {
			KVs  []keyValue
			More bool
		}
		err := e.call(ctx, "kv/range", query, &page)
		if all = append(all, page.KVs...); err != nil || !page.More {
			return all, err
		}
		query.From = append(bytes.Clone(all[len(all)-1].Key), 0)
	}
}

func (e *etcd) put(ctx context.Context, kv keyValue) error { return e.call(ctx, "kv/put", kv, nil) }

// replace deletes one key and puts another, or the same, in one transaction.
func (e *etcd) replace(ctx context.Context, oldKey string, kv keyValue) error {
	type operation map[string]keyValue
	operations := []operation{{"request_put": kv}}
	if oldKey != string(kv.Key) {
		operations = append(operations, operation{"request_delete_range": {Key: []byte(oldKey)}})
	}
	if err := e.call(ctx, "kv/txn", map[string][]operation{"success": operations}, nil); err != nil {
		return err
	}
	// Hashing commits the backend file, which a start reads without the log.
	return e.call(ctx, "maintenance/hash", struct{}{}, nil)
}

// tidy defragments this member, and disarms its own NOSPACE. Any other alarm of its own is an error.
func (e *etcd) tidy(ctx context.Context) error {
	type alarm struct {
		Action   string `json:"action,omitempty"`
		MemberID string `json:"memberID"`
		Alarm    string `json:"alarm"`
	}
	var status struct {
		Header struct {
			MemberID string `json:"member_id"`
		}
	}
	var raised struct{ Alarms []alarm }
	err := errors.Join(e.call(ctx, "maintenance/defragment", struct{}{}, nil),
		e.call(ctx, "maintenance/status", struct{}{}, &status), e.call(ctx, "maintenance/alarm", struct{}{}, &raised))
	for _, a := range raised.Alarms {
		if a.Action = "DEACTIVATE"; a.MemberID != status.Header.MemberID {
			continue
		} else if a.Alarm != "NOSPACE" {
			return fmt.Errorf("%s alarm must be disarmed manually", a.Alarm)
		}
		err = errors.Join(err, e.call(ctx, "maintenance/alarm", a, nil))
	}
	return err
}

func (e *etcd) members(ctx context.Context) ([]member, error) {
	var answer struct{ Members []member }
	err := e.call(ctx, "cluster/member/list", struct{}{}, &answer)
	return answer.Members, err
}

func (e *etcd) addLearner(ctx context.Context, peerURL string) ([]member, error) {
	var answer struct{ Members []member }
	err := e.call(ctx, "cluster/member/add", member{PeerURLs: []string{peerURL}, IsLearner: true}, &answer)
	return answer.Members, err
}

func (e *etcd) promote(ctx context.Context, m member) error {
	return e.call(ctx, "cluster/member/promote", member{ID: m.ID}, nil)
}

func (e *etcd) remove(ctx context.Context, m member) error {
	return e.call(ctx, "cluster/member/remove", member{ID: m.ID}, nil)
}
