package actions_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Someone who implements an interface has only its comments to go by.
func TestEveryExportedInterfaceMethodStatesItsContract(t *testing.T) {
	files, methods := token.NewFileSet(), 0
	for _, root := range []string{"../actions", "../fsm", "../runner", "../states"} {
		require.NoError(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "internal", entry.Name() == "testdata":
				return fs.SkipDir
			case filepath.Ext(name) != ".go", strings.HasSuffix(name, "_test.go"):
				return nil
			}
			file, err := parser.ParseFile(files, name, nil, parser.ParseComments)
			if err != nil {
				return err
			}
			for _, method := range interfaceMethods(file) {
				methods++
				if name := method.Names[0].Name; !strings.HasPrefix(method.Doc.Text(), name+" ") {
					t.Errorf("%s: %s needs a comment that begins with its name, and says when it is called and what it must leave behind", files.Position(method.Pos()), name)
				}
			}
			return nil
		}))
	}
	assert.NotZero(t, methods)
}

// interfaceMethods lists the exported methods that a file's exported interfaces declare.
func interfaceMethods(file *ast.File) (methods []*ast.Field) {
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.TypeSpec)
		if !ok || !spec.Name.IsExported() {
			continue
		}
		if declared, ok := spec.Type.(*ast.InterfaceType); ok {
			for _, field := range declared.Methods.List {
				if len(field.Names) > 0 && field.Names[0].IsExported() {
					methods = append(methods, field)
				}
			}
		}
	}
	return methods
}
