package manifests

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func TestEveryFileIsYAML(t *testing.T) {
	all := Downloads()
	for name, data := range August() {
		all["August's "+name] = data
	}
	require.NoError(t, fs.WalkDir(Rootfs(), ".", func(name string, _ fs.DirEntry, err error) error {
		if ext := path.Ext(name); ext == ".yaml" || ext == ".yml" {
			all[name], err = fs.ReadFile(Rootfs(), name)
		}
		return err
	}))
	require.Contains(t, all, "etc/multus-daemonset.yaml")
	for name, data := range all {
		require.NotEmpty(t, data, name)
		for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
			var document map[string]any
			err := decoder.Decode(&document)
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err, name)
			require.NotEmpty(t, document, name)
		}
	}
}
