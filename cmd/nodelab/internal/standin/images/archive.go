// Package images builds the stand-ins for the add-ons' container images, and
// holds the programs that run in them.
package images

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
)

// image is a set of names for one way to run a layer.
type image struct {
	names   []string
	user    string
	command []string
}

// config returns the image's configuration, given the digests of its layers.
func (i image) config(layers ...string) ([]byte, error) {
	command, commandErr := json.Marshal(i.command)
	digests, err := json.Marshal(layers)
	return fmt.Appendf(nil, `{"os":"linux","architecture":%q,"config":{"Env":["PATH=/bin"],"User":%q,"Cmd":%s},`+
		`"rootfs":{"type":"layers","diff_ids":%s}}`, runtime.GOARCH, i.user, command, digests), errors.Join(commandErr, err)
}

// WriteBootImage writes a stand-in for EVE's external-boot-image.tar.
func WriteBootImage(w io.Writer) error {
	boot := image{names: []string{"docker.io/lfedge/eve-external-boot-image:lab-" + runtime.GOARCH}}
	return writeImage(w, boot, []entry{file("kernel", []byte("This stands in for a kernel.\n"))})
}

// WriteProgram writes an image that holds nothing but one static program.
func WriteProgram(w io.Writer, name, path string, program []byte) error {
	return writeImage(w, image{names: []string{name}}, []entry{file(path, program)})
}

// writeImage writes a Docker archive.
func writeImage(w io.Writer, image image, files []entry) error {
	var layer bytes.Buffer
	if err := writeTar(&layer, files); err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(layer.Bytes()))
	config, configErr := image.config("sha256:" + digest)
	configName := fmt.Sprintf("%x.json", sha256.Sum256(config))
	manifest, err := json.Marshal([]struct {
		Config           string
		RepoTags, Layers []string
	}{{configName, image.names, []string{digest + ".tar"}}})
	return errors.Join(configErr, err, writeTar(w, []entry{file(digest+".tar", layer.Bytes()), file(configName, config), file("manifest.json", manifest)}))
}

type entry struct {
	header tar.Header
	data   []byte
}

func file(name string, data []byte) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755, Size: int64(len(data))}, data}
}

func dir(name string, mode int64) entry {
	return entry{header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}}
}

func link(name, target string) entry {
	return entry{header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

func writeTar(w io.Writer, entries []entry) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		if err := archive.WriteHeader(&e.header); err != nil {
			return err
		}
		if _, err := archive.Write(e.data); err != nil {
			return err
		}
	}
	return archive.Close()
}
