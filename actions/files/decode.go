package files

import "reflect"

// Memo is a file system or an API that remembers what contents decode to. The simulator's
// are, since its thousands of runs read the same few files and objects.
type Memo interface {
	// Decoded returns an earlier result for the same type and content, or else that of decode.
	Decoded(as reflect.Type, content []byte, decode func() (any, error)) (any, error)
}

// Decode calls decode, which must be pure and the only one for its type, unless the content's
// source is a [Memo] that has the result. So nothing that the result points to may be changed.
func Decode[T, Source any](source Source, content []byte, decode func([]byte) (T, error)) (T, error) {
	memo, remembers := any(source).(Memo)
	if !remembers {
		return decode(content)
	}
	value, err := memo.Decoded(reflect.TypeFor[T](), content, func() (any, error) { return decode(content) })
	return value.(T), err
}
