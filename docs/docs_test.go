// Package docs_test holds the pages to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

func pages(t *testing.T) []string {
	names, err := filepath.Glob("*.md")
	require.NoError(t, err)
	return append(names, "../README.md")
}

func goBlocks(t *testing.T, page string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```go\n(.*?)^```").FindAllStringSubmatch(read(t, page), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

// Reading every Go file also has the tests of this package run again when one changes.
func TestEachBlockOfGoIsFromAFileThatIsCompiled(t *testing.T) {
	var sources []string
	require.NoError(t, filepath.WalkDir("..", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{".git", "dist", "testdata"}, entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case filepath.Ext(name) == ".go":
			sources = append(sources, squeezed(read(t, name)))
		}
		return nil
	}))
	for _, page := range pages(t) {
		for _, block := range goBlocks(t, page) {
			text := squeezed(block)
			assert.True(t, slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, text) }),
				"%s shows code that no Go file has:\n%s", page, block)
		}
	}
}

func TestEachLinkLeadsToAFileAndAHeading(t *testing.T) {
	link, code := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`), regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, page), ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, page) && anchor != "" {
				assert.True(t, slices.Contains(anchors(read(t, target)), anchor), "%s: %s has no heading %q", page, target, anchor)
			}
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestEachCauseOfTroubleSaysWhatTheNodeDoesByItself(t *testing.T) {
	causes := strings.Split(read(t, "troubleshooting.md"), "\n## ")[1:]
	require.NotEmpty(t, causes)
	for _, cause := range causes {
		name, _, _ := strings.Cut(cause, "\n")
		paragraphs := strings.Split(strings.TrimSpace(cause), "\n\n")
		assert.Regexp(t, `^\*\*By itself,\*\* the node `, paragraphs[len(paragraphs)-1], "the last paragraph of %q", name)
	}
}
