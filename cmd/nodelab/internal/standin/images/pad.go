package images

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
)

// Pad gives an add-on's published image, named by the last element of its repository, a further
// layer of noise.
func Pad(releases, name string, size int) error {
	shared, err := sharedLayer(releases)
	if err != nil {
		return err
	}
	var seed [32]byte
	copy(seed[:], name)
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(noise) // it never fails

	r, found := registry{dir: releases}, false
	padding := r.putLayer([]entry{file("padding", noise)})
	for _, image := range addOnImages() {
		image.names = slices.DeleteFunc(image.names, func(full string) bool { return !strings.HasPrefix(path.Base(full), name+":") })
		found = found || len(image.names) > 0
		r.putImage(image, shared, padding)
	}
	if !found {
		return fmt.Errorf("no image is called %s", name)
	}
	return r.err
}

// sharedLayer returns the one that all add-ons' images begin with.
func sharedLayer(releases string) (descriptor, error) {
	var manifest struct{ Layers [1]descriptor }
	content, err := os.ReadFile(filepath.Join(releases, release.TagPath("docker.io/"+managerImage)))
	if err == nil {
		err = json.Unmarshal(content, &manifest)
	}
	return manifest.Layers[0], err
}
