// Package input reads the files that others write for a node, and words what is wrong with one.
package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const jsonLimit = 1 << 20

// Error says that a file exists and cannot be used. It quotes no secret.
type Error struct{ actions.Problem }

func (e *Error) Error() string { return e.Path + ": " + e.Message }

// Unusable returns an [*Error].
func Unusable(path, format string, args ...any) error {
	return Remediable("", path, format, args...)
}

// Remediable is [Unusable] for a flaw whose remedy is known.
func Remediable(remedy actions.Remedy, path, format string, args ...any) error {
	return remedy.Errorf("%w", &Error{actions.Problem{Path: path, Message: fmt.Sprintf(format, args...), Remedy: remedy}})
}

// Problems picks out the errors that are about an input, joined ones too.
func Problems(errs ...error) (found []actions.Problem) {
	for _, err := range errs {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			found = append(found, Problems(joined.Unwrap()...)...)
		} else if input, ok := errors.AsType[*Error](err); ok {
			found = append(found, input.Problem)
		}
	}
	return found
}

// ReadJSON decodes a file that holds one object. Its error is [fs.ErrNotExist]
// or an [*Error].
func ReadJSON[T any](fsys actions.FS, path string) (T, error) {
	return readJSON[T](fsys, path, reflect.TypeFor[T]().Comparable())
}

// ReadShared is [ReadJSON] for a caller that changes no map or slice in the result.
func ReadShared[T any](fsys actions.FS, path string) (T, error) { return readJSON[T](fsys, path, true) }

func readJSON[T any](fsys actions.FS, path string, shared bool) (T, error) {
	var value T
	content, err := files.Read(fsys, path, jsonLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return value, err
	} else if err != nil {
		return value, Remediable(actions.RemedyOf(err), path, "cannot be read: %s", strings.TrimPrefix(err.Error(), path+": "))
	}
	content = bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\uFEFF")))
	if err := Flaw(path, content); err != nil {
		return value, err
	} else if len(content) == 0 {
		return value, Unusable(path, "is empty")
	} else if content[0] != '{' {
		return value, Unusable(path, "is not a JSON object in UTF-8")
	}
	if shared {
		value, err = files.Decode(fsys, content, unmarshal[T])
	} else {
		value, err = unmarshal[T](content)
	}
	if err != nil {
		return value, Unusable(path, "is not valid: %v", err)
	}
	return value, nil
}

func unmarshal[T any](content []byte) (value T, err error) {
	err = json.Unmarshal(content, &value)
	return value, err
}

// Pending says, after "waiting for", what has yet to be published.
type Pending string

func (p Pending) Error() string { return string(p) }

// Missing words an error in reading an input so that it follows "waiting for".
func Missing(what string, err error) string {
	switch pending, ok := errors.AsType[Pending](err); {
	case err == nil:
		return ""
	case ok:
		return string(pending)
	case errors.Is(err, fs.ErrNotExist):
		return what
	}
	return fmt.Sprintf("%s (%v)", what, err)
}

// flawMark starts a file that stands for an unusable one, and says what was wrong.
// Any remedy follows remedyMark.
const flawMark, remedyMark = "[unusable] ", "\n[remedy] "

// StandIn returns a file's content for a support bundle: what was read from it,
// or else why nothing could be.
func StandIn[T any](value T, err error) []byte {
	var content []byte
	if err == nil {
		content, err = json.MarshalIndent(value, "", "  ")
	}
	if input, ok := errors.AsType[*Error](err); ok {
		if content = []byte(flawMark + input.Message); input.Remedy != "" {
			content = append(content, remedyMark+input.Remedy...)
		}
	} else if err != nil {
		content = []byte(flawMark + err.Error())
	}
	return append(content, '\n')
}

// Flaw returns the error that content stands for, if [StandIn] made it of one.
func Flaw(path string, content []byte) error {
	if message, ok := bytes.CutPrefix(content, []byte(flawMark)); ok {
		message, remedy, _ := bytes.Cut(bytes.TrimSpace(message), []byte(remedyMark))
		return Remediable(actions.Remedy(remedy), path, "%s", message)
	}
	return nil
}
