package kubeenv_test

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
)

// aesKey is the base64 of 32 bytes.
const aesKey = "s3cretAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="

func encryption(providers string) string { return encryptionOf("secrets", providers) }

func encryptionOf(resources, providers string) string {
	return "ENCRYPTION_PROVIDER_CONFIG: " + base64.StdEncoding.EncodeToString([]byte(
		"{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: ["+resources+"], providers: ["+providers+"]}]}"))
}

func TestEncryption_EveryKindOfProvider(t *testing.T) {
	for _, kind := range []string{"aescbc", "aesgcm", "secretbox"} {
		env := parse(t, set(server(t), encryption("{"+kind+": {keys: [{name: a, secret: "+aesKey+"}]}}, {identity: {}}")))
		assert.Equal(t, []string{"secrets"}, env.Server.Encryption.Resources)
		assert.Contains(t, string(env.Server.Encryption.Config), aesKey)
		assert.Contains(t, env.Secrets(), aesKey)
		shown, err := json.Marshal(env)
		require.NoError(t, err)
		assert.NotContains(t, string(shown), "s3cret")
	}
	env := parse(t, set(server(t), encryption("{kms: {apiVersion: v2, name: a, endpoint: 'unix:///var/run/kmsplugin/s.sock'}}")))
	assert.Equal(t, []string{"/var/run/kmsplugin"}, env.Server.Encryption.SocketDirs)
}

func TestEncryption_OfAResourceThatDoesNotExistIsRefused(t *testing.T) {
	const providers = "{aescbc: {keys: [{name: a, secret: " + aesKey + "}]}}"
	for _, resource := range []string{"secret", "Secrets", "secrets.v1", "secrets.core", "v1/secrets", "'secrets, configmaps'"} {
		_, err := kubeenv.Parse(kubeenv.Attributes{KubeEnv: set(server(t), encryptionOf(resource, providers))})
		assert.ErrorContains(t, err, "names no resource", resource)
	}
	env := parse(t, set(server(t), encryptionOf("secrets., events, '*.', '*.*', '*.batch', deployments.apps, secrets.example.com", providers)))
	assert.Equal(t, "secrets events *. *.* *.batch deployments.apps secrets.example.com", strings.Join(env.Server.Encryption.Resources, " "))
}

func TestAudit_PolicyAndOptions(t *testing.T) {
	on := set(server(t), "ENABLE_APISERVER_ADVANCED_AUDIT: true", "ADVANCED_AUDIT_LOG_MODE: batch")
	assert.Contains(t, string(parse(t, on).Server.Audit.Policy), "resources: [secrets,")
	assert.Equal(t, []string{"--audit-log-mode=batch"}, parse(t, on).Server.Audit.Args)

	const own = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}\n"
	assert.Equal(t, own, string(parse(t, on+"ADVANCED_AUDIT_POLICY: |\n  "+own).Server.Audit.Policy))
}

func TestProtection_ThatIsNotGivenStopsTheKubeEnv(t *testing.T) {
	const audit = "ENABLE_APISERVER_ADVANCED_AUDIT: true\n"
	for lines, want := range map[string]string{
		"ENCRYPTION_PROVIDER_CONFIG: s3cret": "not the base64 of an EncryptionConfiguration",
		encryption(""):                       "needs both resources and providers",
		encryption("{aescbc: {keys: [{name: a, secret: s3cretAA}]}}"): "key 1 needs a name, and a secret",
		encryption("{aescbc: {keys: s3cret}}"):                        "not the base64 of an EncryptionConfiguration",
		encryption("{rot13: {}}"):                                     "is none of aescbc",
		encryption("{kms: {endpoint: 'tcp://s3cret'}}"):               "its endpoint is not like",
		"ENABLE_APISERVER_ADVANCED_AUDIT: yes":                        "is not true or false",
		"ADVANCED_AUDIT_POLICY: x":                                    "nothing is audited unless",
		audit + "ADVANCED_AUDIT_POLICY: 'rules: []'":                  "not the YAML of a Policy",
		audit + "ADVANCED_AUDIT_BACKEND: log,webhook":                 "only log is rebuilt",
		"ENCRYPTION_PROVIDER_CONFG: s3cret":                           "seems to ask for protection, but is not a key that is known here; did you mean ENCRYPTION_PROVIDER_CONFIG?",
		"ENABLE_APISERVER_ADVANCED_ADUIT: true":                       "seems to ask for protection",
		"CLOUD_KMS_INTEGRATION: true":                                 "nothing is encrypted unless",
		"ENCRYPTION_PROVIDER_CONFIG_PATH: /etc/keys.yaml":             "nothing is encrypted unless",
		"ENABLE_SHIELDED_NODES: true":                                 "seems to ask for protection",
		"ENABLE_POD_SECURITY_POLICY: Yes":                             "use Pod Security admission",
		"ENABLE_APISERVER_BASIC_AUDIT: true":                          "use ENABLE_APISERVER_ADVANCED_AUDIT",
		"GCP_AUTHZ_URL: https://s3cret":                               "webhooks are not rebuilt",
		"ADMISSION_CONTROL: ImagePolicyWebhook":                       "needs --admission-control-config-file",
		"ADMISSION_CONTROL: PodSecurityPolicy":                        "no longer has PodSecurityPolicy",
		"NETWORK_POLICY_PROVIDER: cilium":                             "is not none, calico or",
		"NETWORK_POLICY_PROVIDER: calico":                             "NETWORK_POLICY_PROVIDER needs it",
		"INITIAL_ETCD_CLUSTER: a,b,c":                                 "replicated etcd is not rebuilt",
	} {
		attributes := kubeenv.Attributes{KubeEnv: set(server(t), strings.Split(lines, "\n")...)}
		_, err := kubeenv.Parse(attributes)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")

		stored, err := kubeenv.ParseStored(attributes)
		require.NoError(t, err, "a node that has run on it comes up again")
		assert.ErrorContains(t, stored.Flaw, want)
	}
}
