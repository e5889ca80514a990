package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

func gzipped(text string) string {
	var b strings.Builder
	z := gzip.NewWriter(&b)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return b.String()
}

func bundleOf(t testing.TB, limit int, contents map[string]string) Bundle {
	fsys := actionstest.NewFS(actions.NewSystemClock(), actionstest.NewDisk())
	for name, content := range contents {
		require.NoError(t, files.Write(fsys, name, []byte(content), 0o644))
	}
	return Bundle{FS: fsys, StoreDir: "/store", Logs: []string{"/log/*"}, Limit: limit, Redact: strings.NewReplacer("known-secret", hidden).Replace}
}

// texts returns the text of each file in the bundle.
func texts(t testing.TB, b Bundle) map[string]string {
	var packed bytes.Buffer
	require.NoError(t, b.Write(&packed))
	z, err := gzip.NewReader(&packed)
	require.NoError(t, err)
	found := map[string]string{}
	for entries := tar.NewReader(z); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return found
		}
		require.NoError(t, err)
		var content io.Reader = entries
		if strings.HasSuffix(header.Name, ".gz") {
			content, err = gzip.NewReader(entries)
			require.NoError(t, err)
		}
		text, err := io.ReadAll(content)
		require.NoError(t, err)
		found["/"+header.Name] = string(text)
	}
}

func numbered(lines int) string {
	var b strings.Builder
	for i := range lines {
		fmt.Fprintf(&b, "time=%d level=info msg=\"renewed a lease with known-secret\"\n", i)
	}
	return b.String()
}

func TestWrite_KeepsTheEndsOfLogsWithinItsLimit(t *testing.T) {
	const limit = 64 << 10
	long := numbered(5000)
	contents := map[string]string{"/store/state.json": "{}", "/log/k3s.log": long, "/log/small.log": "all of it\n", "/log/old.log.gz": gzipped(long)}
	for i := range 20 {
		contents[fmt.Sprint("/log/k3s.log.", i)] = long
	}
	got, size := texts(t, bundleOf(t, limit, contents)), 0
	for name, text := range got {
		if name != IndexFile {
			size += len(text)
		}
		assert.NotContains(t, text, "secret", name)
	}
	assert.LessOrEqual(t, size, limit)
	assert.Regexp(t, `(?s)^time=\d+ .*time=4999 [^\n]*\n$`, got["/log/k3s.log"])
	assert.Equal(t, "all of it\n", got["/log/small.log"])
	assert.Equal(t, "{}", got["/store/state.json"])
	assert.Contains(t, got[IndexFile], `"/log/k3s.log": only its end is kept`)
	assert.Contains(t, got[IndexFile], "left out: the bundle is at its limit")

	got = texts(t, bundleOf(t, limit, map[string]string{"/log/old.log.gz": gzipped(long)}))
	assert.Regexp(t, `(?s)^time=4\d+ .*time=4999 [^\n]*\n$`, got["/log/old.log.gz"])
}

func TestWrite_LeavesOutWhatItCannotRedact(t *testing.T) {
	torn := gzipped(numbered(5000))
	b := bundleOf(t, DefaultLimit, map[string]string{
		"/log/k3s.log.zst": "x", "/log/pods/a.log": "x", "/log/fake.log.gz": "not gzip", "/store/join.json": "x", "/key": "x",
		"/log/torn.log.gz": torn[:len(torn)/2],
	})
	require.NoError(t, b.FS.Symlink("/key", "/log/link.log"))
	got := texts(t, b)
	assert.Len(t, got, 2)
	assert.Regexp(t, `(?s)^time=0 .*\[redacted\]"\n$`, got["/log/torn.log.gz"])
	for _, name := range []string{"k3s.log.zst", "pods", "fake.log.gz", "link.log", "torn.log.gz"} {
		assert.Regexp(t, name+`": (left out|cannot be read)`, got[IndexFile])
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestWrite_ReportsAFullDisk(t *testing.T) {
	assert.ErrorIs(t, bundleOf(t, DefaultLimit, nil).Write(fullDisk{}), io.ErrShortWrite)
}

func TestScrub(t *testing.T) {
	for _, line := range []string{
		`token: SECRET12`, `{"EncryptedClusterToken":"SECRET12"}`, `msg="got {\"token\":\"SECRET12\"}"`, `K3S_TOKEN=SECRET12 k3s`,
		`k3s token rotate --new-token SECRET12`, `--oidc-client-secret=SECRET12`, `Authorization: Bearer SECRET12`,
		`dial postgres://k3s:SECRET12@db/k3s`, `K10abcdef0123::server:SECRET12`, `eyJhbGciOiJSUzI1.eyJSECRET12abc.sig`,
		`data: LS0tLS1CRUdJTiBSECRET12AAAAAAAAAAAA`, `"-----BEGIN RSA PRIVATE KEY-----\nSECRET12"`,
		strings.Repeat("SECRET12", 8) + "\r\nSECRET12==\r\n-----END EC PRIVATE KEY-----",
	} {
		got := scrub("before\n" + line + "\nand after\n")
		assert.NotContains(t, got, "SECRET", line)
		assert.Regexp(t, `(?s)^before\n.*\nand after\n$`, got)
	}
	const harmless = "invalid bearer token, context canceled\n--tls-private-key-file=/var/lib/a.key\nget https://a.example:443/b@sha256:0123\n"
	assert.Equal(t, harmless, scrub(harmless))
}

func FuzzLog(f *testing.F) {
	f.Add("a line\n", true)
	f.Add(gzipped("token: abcdefgh"), false)
	f.Fuzz(func(t *testing.T, text string, compress bool) {
		log := text + "known-secret" + text
		if compress {
			log = gzipped(log)
		}
		got := texts(t, bundleOf(t, 4096, map[string]string{"/log/a.log.gz": log, "/log/b.log": text + "known-secret"}))
		require.NotContains(t, got["/log/a.log.gz"]+"\n"+got["/log/b.log"], "known-secret")
		require.LessOrEqual(t, len(got["/log/a.log.gz"]+got["/log/b.log"]), 4096)
	})
}
