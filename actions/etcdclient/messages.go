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
	return appendNumber(message, keysOnlyField, 1)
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

func rangeKeys(response fields) ([]string, error) {
	pairs, err := response.messages(keyValuesField)
	var keys []string
	for _, pair := range pairs {
		keys = append(keys, pair.text(keyField))
	}
	return keys, err
}

func appendString(message []byte, field protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(message, field, protowire.BytesType), value)
}

func appendNumber(message []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.VarintType), value)
}

// fields is a decoded message. One that is absent reads as zero.
type fields struct {
	numbers map[protowire.Number]uint64
	texts   map[protowire.Number][]string
}

func decode(message []byte) (fields, error) {
	f := fields{map[protowire.Number]uint64{}, map[protowire.Number][]string{}}
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return fields{}, protowire.ParseError(size)
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		switch kind {
		case protowire.VarintType:
			f.numbers[number], _ = protowire.ConsumeVarint(message[tagSize:])
		case protowire.BytesType:
			value, _ := protowire.ConsumeString(message[tagSize:])
			f.texts[number] = append(f.texts[number], value)
		}
		message = message[size:]
	}
	return f, nil
}

// text returns the first value of a string field.
func (f fields) text(field protowire.Number) string { return cmp.Or(f.texts[field]...) }

func (f fields) messages(field protowire.Number) ([]fields, error) {
	var all []fields
	for _, text := range f.texts[field] {
		message, err := decode([]byte(text))
		if err != nil {
			return nil, err
		}
		all = append(all, message)
	}
	return all, nil
}
