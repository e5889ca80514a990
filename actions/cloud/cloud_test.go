package cloud_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

// withFile runs a test on a host that has a worker's kube-env in a file, and no network.
func withFile(t *testing.T, test func(ctx context.Context, fsys actions.FS, n actions.Cloud, text string)) {
	pair, err := pki.NewAuthority("kubelet", time.Now(), time.Hour)
	require.NoError(t, err)
	text := fmt.Sprintf("KUBERNETES_MASTER_NAME: api.test\nSERVER_BINARY_TAR_URL: https://mirror.test/k.tar.gz\n"+
		"KUBE_PROXY_TOKEN: s3cret\nCA_CERT: %s\nKUBELET_CERT: %[1]s\nKUBELET_KEY: %s\n",
		base64.StdEncoding.EncodeToString(pair.Certificate), base64.StdEncoding.EncodeToString(pair.Key))
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		require.NoError(t, files.Write(fsys, "/kube-env", []byte(text), 0o600))
		test(ctx, fsys, cloud.New(actions.Host{FS: fsys, Clock: clock}, cloud.Config{KubeEnv: "/kube-env"}).Steps, text)
	})
}

func TestFile_AnEditIsAPush(t *testing.T) {
	withFile(t, func(ctx context.Context, fsys actions.FS, n actions.Cloud, text string) {
		require.NoError(t, n.LoadKubeEnv(ctx))
		require.NoError(t, n.CheckKubeEnv(ctx))
		assert.Equal(t, actions.CloudObservation{Loaded: true, Trying: true}, n.Observe())

		require.NoError(t, files.Append(fsys, "/kube-env", "DNS_SERVER_IP: nowhere\n"))
		require.NoError(t, n.CheckKubeEnv(ctx))
		require.ErrorContains(t, n.StagePush(ctx), `/kube-env: DNS_SERVER_IP: "nowhere"`)
		assert.Equal(t, actions.CloudObservation{Loaded: true, Trying: true, Offered: true}, n.Observe())

		require.NoError(t, files.Write(fsys, "/kube-env", []byte(text), 0o600))
		require.NoError(t, n.CheckKubeEnv(ctx))
		assert.False(t, n.Observe().Offered)

		require.NoError(t, files.Append(fsys, "/kube-env", "# caf\xe9\n"))
		assert.ErrorContains(t, n.CheckKubeEnv(ctx), "/kube-env: not text in UTF-8")
	})
}

func TestSecretsAreNeitherDescribedNorLeftInText(t *testing.T) {
	withFile(t, func(ctx context.Context, fsys actions.FS, n actions.Cloud, text string) {
		description, err := cloud.Describe(fsys, "/kube-env")
		require.NoError(t, err)
		assert.Contains(t, description, "APIHost: api.test")

		require.NoError(t, n.LoadKubeEnv(ctx))
		redacted := cloud.NewSupport(actions.Host{FS: fsys}, cloud.Config{}).Redact(text + "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY----- after")
		assert.Contains(t, redacted, "KUBELET_KEY: [redacted]\n[redacted] after")
		assert.NotRegexp(t, "s3cret|LS0t|AAAA", description+redacted)
	})
}

func TestDescribe_ShowsNoSignatureOrHeaderHoweverItIsWritten(t *testing.T) {
	withFile(t, func(_ context.Context, fsys actions.FS, _ actions.Cloud, text string) {
		text = strings.Replace(text, "https://mirror.test/k.tar.gz", "HTTPS://mirror.test/k.tar.gz?sig=hush-hush", 1) +
			"KUBELET_ARGS: --manifest-url-header=A:hush-hush-1,B:hush-hush-2 --manifest-url-header 'C:Bearer hush-hush-3'\n"
		require.NoError(t, files.Write(fsys, "/kube-env", []byte(text), 0o600))
		description, err := cloud.Describe(fsys, "/kube-env")
		require.NoError(t, err)
		assert.NotContains(t, description, "hush")
	})
}

func TestFile_AKubeEnvThatTheFirstReleaseProvedNeedsNoSource(t *testing.T) {
	withFile(t, func(ctx context.Context, fsys actions.FS, n actions.Cloud, text string) {
		require.NoError(t, files.Remove(fsys, "/kube-env"))
		require.NoError(t, files.Write(fsys, "/home/kubernetes/kube-env/proven.json", fmt.Appendf(nil, `{"kube-env":%q}`, text), 0o600))
		require.NoError(t, n.LoadKubeEnv(ctx))
		assert.Equal(t, actions.CloudObservation{Loaded: true, Proven: true}, n.Observe())
	})
}

func TestDescribe_TakesAServersTwoFilesAndAccountsForTheirKeys(t *testing.T) {
	withFile(t, func(_ context.Context, fsys actions.FS, _ actions.Cloud, text string) {
		certificates, key, _ := strings.Cut(text, "KUBELET_KEY")
		require.NoError(t, files.Write(fsys, "/server", []byte(strings.Replace(certificates, "k.tar.gz", "k.tar.gz?Signature=s3cret2", 1)+
			"KUBERNETES_MASTER: true\nSERVICE_CLUSTER_IP_RANGE: 10.0.0.0/16\nNODE_TAINT: a\nZONE: b\n"+
			"KUBELET_ARGS: --image-credential-provider-config=/absent.yaml\n"), 0o600))
		require.NoError(t, files.Write(fsys, "/certs", []byte("CA_KEY"+key), 0o600))

		description, err := cloud.Describe(fsys, "/server", "/certs")
		require.NoError(t, err)
		for _, want := range []string{"# Not in effect\n#   NODE_TAINT: ", "ZONE: for the cloud controller", "without /absent.yaml", "k.tar.gz?[redacted]\n"} {
			assert.Contains(t, description, want)
		}
	})
}
