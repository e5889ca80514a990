package images

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"os"
	"regexp"
)

// Libraries returns, by path, what the running program needs beside it in an
// image. That is nothing, unless it was built with cgo, as a plain `go install` does.
func Libraries(program []byte) (map[string][]byte, error) {
	executable, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	loader := executable.Section(".interp")
	if loader == nil {
		return nil, nil
	}
	loaderPath, loaderErr := io.ReadAll(loader.Open())
	mapped, err := os.ReadFile("/proc/self/maps")
	if err = errors.Join(loaderErr, err); err != nil {
		return nil, err
	}
	paths := regexp.MustCompile(`(?m)/\S+\.so[.\d]*$`).FindAll(mapped, -1)
	libraries := map[string][]byte{}
	for _, path := range append(paths, bytes.TrimRight(loaderPath, "\x00")) {
		if libraries[string(path)], err = os.ReadFile(string(path)); err != nil {
			return nil, err
		}
	}
	return libraries, nil
}
