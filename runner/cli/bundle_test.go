//go:build linux

package cli

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/node"
)

func gunzip(t testing.TB, content []byte) []byte {
	z, err := gzip.NewReader(bytes.NewReader(content))
	require.NoError(t, err)
	content, err = io.ReadAll(z)
	require.NoError(t, err)
	return content
}

func gzipped(text string) string {
	var b strings.Builder
	z := gzip.NewWriter(&b)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return b.String()
}

// unpack makes a bundle and unpacks it. It also returns the text of each file.
func (r *rig) unpack() (dir string, texts map[string]string) {
	dir, texts = r.t.TempDir(), map[string]string{}
	for archive := tar.NewReader(bytes.NewReader(gunzip(r.t, []byte(r.ok("noderunner bundle -o -"))))); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir, texts
		}
		require.NoError(r.t, err)
		content, err := io.ReadAll(archive)
		require.NoError(r.t, err)
		name := filepath.Join(dir, header.Name)
		require.NoError(r.t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, content, 0o600)))
		if filepath.Ext(name) == ".gz" {
			content = gunzip(r.t, content)
		}
		texts[header.Name] = string(content)
	}
}

// everythingSaid returns all that the node lets out, by where it appears.
func (r *rig) everythingSaid() map[string]string {
	_, said := r.unpack()
	for _, line := range []string{
		"status", "status --json", "history --all", "history --all --json", "plan", "plan --json", "doctor", "doctor --json",
		"config", "wait --for join --timeout 1s", "retry", "pause", "resume", "k3s status",
	} {
		got := r.run("noderunner " + line)
		said[line] = got.out + got.errors
	}
	for _, path := range []string{"/metrics", "/healthz", "/readyz"} {
		reply := httptest.NewRecorder()
		r.daemon.metrics.Handler(r.daemon.node.Status).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		said[path] = reply.Body.String()
	}
	events, err := r.api.List(r.ctx, actions.Query{Kind: "v1/Event"})
	require.NoError(r.t, err)
	for _, event := range events {
		said["events"] += decode[struct{ Message string }](r.t, string(event)).Message + "\n"
	}
	said["log"], said["controller"] = r.log.String(), r.told.String()
	for _, name := range []string{statusReport, historyReport} {
		said[name] = r.read("/persist/kubelog/" + name)
	}
	return said
}

// blurting is a founder whose steps fail with the given words, as a careless
// embedder's might.
type blurting struct {
	actions.Founder
	words string
}

func (b blurting) RotateToken(context.Context) error { return errors.New(b.words) }

type blurtingConverter struct {
	actions.Converter
	words string
}

func (b blurtingConverter) SyncDatastore(ctx context.Context) error {
	actions.Waiting(ctx, b.words)
	return errors.New(b.words)
}

// blurt leads the node into a transition and a lasting failure with these words,
// and makes the API server refuse with them too.
func (r *rig) blurt(quotedToken, words string) {
	r.replace = func(steps *actions.EVE) {
		steps.Founder, steps.Converter = blurting{steps.Founder, words}, blurtingConverter{steps.Converter, words}
	}
	r.start()
	r.wantCluster(quotedToken)
	r.api.Hook = func(c actionstest.Call) error {
		if c.Verb == "ready" || c.Ref.Kind == "v1/Event" {
			return nil
		}
		return errors.New(words)
	}
	status, err := files.Read(r.host.FS, actions.ClusterStatusTopic, 1<<20)
	require.NoError(r.t, err)
	r.write(actions.ClusterStatusTopic, strings.Replace(string(status), `"BootstrapNode":false`, `"BootstrapNode":true`, 1))
	r.pass(time.Minute)
	require.EqualValues(r.t, "restart-for-token", r.daemon.node.Status().State)
}

func TestNoSecretGetsOut(t *testing.T) {
	const keyBody = "MHcCAQEEIPlantedKeyBodyPlantedKeyBodyPlantedKeyBodyPlantedKey000"
	const key = "-----BEGIN EC PRIVATE KEY-----\n" + keyBody + "\nPlantedTail==\n-----END EC PRIVATE KEY-----\n"
	const token, own, s3, db = `Planted"Cluster\Token`, "PlantedStandaloneToken", "PlantedS3Secret/+", "PlantedDBPassword"
	kubeconfig := "client-key-data: " + base64.StdEncoding.EncodeToString([]byte(key))
	words := fmt.Sprintf("refused %s %q %s %s %s PlantedNodePassword %s %s", token, token, own, s3, db, kubeconfig, key)
	withRig(t, func(r *rig) {
		r.write(serverDir+"/token", "K10"+strings.Repeat("ab", 32)+"::server:"+own+"\n", savedDir+"/rancher/k3s/server/token", "PlantedSavedToken\n",
			serverDir+"/tls/server-ca.key", key, savedDir+"/rancher/k3s/server/tls/server-ca.key", key, serverDir+"/db/state.db", words,
			"/var/lib/k3s-node-password", "PlantedNodePassword\n", actions.KubeconfigFile, kubeconfig, actions.RegistrationFile, "token: PlantedRegistration",
			override, "etcd-s3-secret-key: "+s3+"\ndatastore-endpoint: postgres://k3s:"+db+"@db/k3s\nnode-label: [PlantedUnderAnyName]\n",
			"/persist/kubelog/k3s.log", "first line\n"+words+"last line\n", "/persist/kubelog/k3s.log.restart.1.gz", gzipped("crashed\n"+words),
			"/persist/kubelog/k3s-install.log.1", "rotate --new-token PlantedLongAgo\n", "/persist/kubelog/pods/app/0.log", "PlantedByAnApp")
		r.blurt(strconv.Quote(token), words)

		said := r.everythingSaid()
		for where, text := range said {
			assert.NotRegexp(t, `Planted|Cluster\\+Token|`+kubeconfig[40:70], text, where)
		}
		for _, where := range []string{"status", "status --json", "history --all", "doctor", "log", "events", "controller", statusReport, historyReport, "persist/nodefsm/journal.jsonl"} {
			assert.Contains(t, said[where], "refused [redacted]", "%s was not put to the test", where)
		}
		assert.Regexp(t, `(?s)^first line\n.*last line\n$`, said["persist/kubelog/k3s.log"])
		assert.Contains(t, said["persist/kubelog/k3s.log.restart.1.gz"], "crashed\n")
		assert.Contains(t, said["var/lib/nodefsm/join.json"], clusterID)
		assert.Contains(t, said[override[1:]], "\netcd-s3-secret-key: ...\n")
	})
}

func TestNoSecretGetsOut_OfAnInputThatIsBroken(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(override, "token: *PlantedToken\n", actions.ClusterStatusTopic, `{"EncryptedClusterToken":"PlantedTok`)
		r.start()
		said := r.everythingSaid()
		for where, text := range said {
			assert.NotContains(t, text, "Planted", where)
		}
		assert.Contains(t, said["status"], "a value that starts with * must be quoted")
	})
}

func TestNoSecretGetsOut_OnceItIsReplacedOrSealedAway(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(serverDir+"/token", "PlantedFirstToken\n")
		r.start()
		r.write("/persist/kubelog/k3s.log", "refused PlantedFirstToken\n", serverDir+"/token", "another\n", "/var/lib/nodefsm/token", "another\n")
		_, texts := r.unpack()
		assert.Equal(t, "refused [redacted]\n", texts["persist/kubelog/k3s.log"])

		r.remove("/var/lib", "/persist/vault", actions.RunDir)
		_, texts = r.unpack()
		assert.NotContains(t, texts, "persist/kubelog/k3s.log")
		assert.Contains(t, texts["reports/logs.txt"], "the vault is not open")
	})
}

func TestMarkupAndEscapesStayText(t *testing.T) {
	const hostile = "<b>&\x1b]0;title\a\x1b[2J\u009b31m\u202e\r\nrunning: forged\x7f"
	check := func(said map[string]string, shownIn ...string) {
		for where, text := range said {
			if !strings.Contains(where, "/") || strings.HasPrefix(where, "reports/") { // the rest are a bundle's data
				assert.NotRegexp(t, "[\x00-\x08\x0b-\x1f\x7f\u0080-\u009f\u202e]|(?m)^running: forged", text, where)
			}
		}
		for _, where := range shownIn {
			assert.Regexp(t, `\\(x1b|u001b)\[2J`, said[where], "%s was not put to the test", where)
		}
	}
	withRig(t, func(r *rig) {
		r.blurt(`"aClusterToken"`, hostile)
		said := r.everythingSaid()
		check(said, "status", "status --json", "history --all", "history --all --json", "doctor", "wait --for join --timeout 1s", "log", "events", "controller", statusReport)
		assert.Equal(t, hostile, decode[look](t, said["status --json"]).LastError)
	})
	withRig(t, func(r *rig) {
		r.start()
		r.write(nodeInfo, `{"DeviceName":"<b>\u001b[2J\u009b31m\u202e\nrunning: forged"}`, "/persist/k3s/wait_\x1b[2J", "")
		r.pass(time.Second)
		check(r.everythingSaid(), "status", "plan", "plan --json", "doctor", "doctor --json", "events")
		check(map[string]string{"usage": r.run("noderunner plan --root", "no\x1b[2J").errors}, "usage")
	})
}

func TestBundle_GivesTheSamePlan(t *testing.T) {
	const joinFile = "/var/lib/nodefsm/join.json"
	member := func(r *rig) {
		r.write("/var/lib/edge-node-cluster-mode", "", serverDir+"/db/etcd/member/wal/0.wal", "data",
			joinFile, `{"id":"`+clusterID+`","role":"joiner","type":2,"address":"192.0.2.12/28","joinServer":"192.0.2.11","token":"old"}`)
	}
	rejected := func(r *rig) {
		r.api.Hook = func(actionstest.Call) error { return errors.New("k3s is down") }
		r.write(override, "bad: flag\n")
		r.ok("noderunner wait --for revert-override")
		r.api.Hook = nil
		r.pass(time.Minute)
	}
	for name, c := range map[string]struct {
		live   bool
		change func(*rig)
		want   string
	}{
		"at rest":            {true, func(*rig) {}, "Nothing to do"},
		"override rejected":  {true, rejected, "rolled back"},
		"about to join":      {false, func(r *rig) { r.wantCluster(`"new"`) }, "drop-identity"},
		"token unusable":     {false, func(r *rig) { r.wantCluster(`"K10short"`) }, "would not accept the cluster token"},
		"member":             {false, func(r *rig) { member(r); r.wantCluster(`"old"`) }, "mode=cluster"},
		"about to leave":     {false, member, "wipe-replicas"},
		"topic of bad type":  {false, func(r *rig) { r.write(actions.ClusterStatusTopic, `{"BootstrapNode":"yes"}`) }, "is not valid: json"},
		"override new":       {false, func(r *rig) { r.write(override, "debug: true\n") }, "verify-override"},
		"override malformed": {false, func(r *rig) { r.write(override, "a: b\n c: d\n") }, "not applied: yaml: line 2"},
		"release staged": {false, func(r *rig) {
			r.write(actions.K3sVersionTopic, `{"K3sVersion":"v1.34.3+k3s1"}`)
			r.touch("/var/lib/k3s/staged/v1.34.3+k3s1/k3s")
		}, "switch-k3s"},
		"record damaged": {false, func(r *rig) { r.write("/persist/nodefsm/state.json", "{}") }, "unusable record"},
		"half restored": {false, func(r *rig) {
			r.remove("/var/lib/all_components_initialized")
			r.write(serverDir+"/db/state.db", "short")
		}, "finish-restore"},
		"blank arm64": {false, func(r *rig) { r.remove("/var/lib", savedDir); r.host.Arch = "arm64" }, "k3s-install"},
		"configured": {false, func(r *rig) {
			r.remove("/var/lib", savedDir)
			r.write("/etc/nodefsm/config.yaml", "addOns: {kubevirt: false}")
		}, "k3s-install"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				if r.start(); !c.live {
					r.stop()
				}
				c.change(r)
				want := r.ok("noderunner plan --json")
				require.Contains(t, r.ok("noderunner plan"), c.want)
				dir, _ := r.unpack()
				r.host.Arch = "amd64"
				assert.Equal(t, decode[node.Plan](t, want), decode[node.Plan](t, r.ok("noderunner plan --json --root", dir)))
				assert.Equal(t, r.ok("noderunner history"), r.ok("noderunner history --root", dir))
			})
		})
	}
}

func TestBundle_OfASealedNodeIsNotTakenForABlankOne(t *testing.T) {
	withRig(t, func(r *rig) {
		r.remove("/var/lib", "/persist/vault")
		r.failure = errors.New("no key")
		r.start()
		dir, texts := r.unpack()
		assert.Contains(t, texts["reports/status.txt"], "the vault is still sealed")
		assert.Contains(t, r.run("noderunner plan --root", dir).errors, "/var/lib is not mounted")
	})
}

func TestBundle_IsPrivateAndOverwritesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	withRig(t, func(r *rig) {
		const name = "noderunner-20260301-120000.tar.gz"
		assert.Equal(t, name+"\n", r.ok("noderunner bundle"))
		assert.Contains(t, r.run("noderunner bundle").errors, name+": file exists")
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	})
}
