package files

import (
	"reflect"

	"github.com/nodefsm/nodefsm/actions"
)

// Memo is a file system that remembers what contents decode to. The simulator's is
// one, since its thousands of runs read the same few files.
type Memo interface {
	// Decoded returns an earlier result for the same type and content, or else that of decode.
	Decoded(as reflect.Type, content []byte, decode func() (any, error)) (any, error)
}

// Decode calls decode, which must be pure and the only one for its type, unless fsys is a
// [Memo] that has the result. So nothing that the result points to may be changed.
func Decode[T any](fsys actions.FS, content []byte, decode func([]byte) (T, error)) (T, error) {
	memo, remembers := fsys.(Memo)
	if !remembers {
		return decode(content)
	}
	value, err := memo.Decoded(reflect.TypeFor[T](), content, func() (any, error) { return decode(content) })
	return value.(T), err
}
