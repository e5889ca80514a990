package etcdclient

import (
	"cmp"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers, from etcd's rpc.proto and kv.proto.
const (
	keyField       = 1 // of RangeRequest, DeleteRangeRequest and KeyValue
	rangeEndField  = 2 // of RangeRequest
	keysOnlyField  = 8 // of RangeRequest
	keyValuesField = 2 // of RangeResponse
)

// unbounded stands for the first key at the start of a range, and for the last at its end.
const unbounded = "\x00"

func rangeRequest(prefix string) []byte {
	message := appendString(nil, keyField, cmp.Or(prefix, unbounded))
	message = appendString(message, rangeEndField, prefixEnd(prefix))
	message = protowire.AppendTag(message, keysOnlyField, protowire.VarintType)
	return protowire.AppendVarint(message, 1)
}

func deleteRequest(key string) []byte { return appendString(nil, keyField, key) }

// prefixEnd returns the first key after all those that start with prefix.
func prefixEnd(prefix string) string {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] < 0xff {
			return string(append([]byte(prefix[:i]), prefix[i]+1))
		}
	}
	return unbounded
}

func rangeKeys(response []byte) ([]string, error) {
	pairs, err := stringFields(response, keyValuesField)
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, pair := range pairs {
		key, err := stringFields([]byte(pair), keyField)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key...)
	}
	return keys, nil
}

func appendString(message []byte, field protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(message, field, protowire.BytesType), value)
}

// stringFields returns every value of one length-delimited field.
func stringFields(message []byte, field protowire.Number) ([]string, error) {
	var values []string
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		if number == field && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeString(message[tagSize:])
			values = append(values, value)
		}
		message = message[size:]
	}
	return values, nil
}
