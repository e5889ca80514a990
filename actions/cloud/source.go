package cloud

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
)

// sourceFile tells the commands where the runner gets its kube-env.
const sourceFile = home + "/kube-env/source.json"

// Describe checks a kube-env file, and then perhaps its kube-master-certs. It returns how
// they are read and what becomes of each key, as YAML without keys, certificates and tokens.
func Describe(fsys actions.FS, names ...string) (string, error) {
	if len(names) == 0 || len(names) > 2 {
		return "", errors.New("give a kube-env, and for a server perhaps its kube-master-certs")
	}
	n := newInstance(actions.Host{FS: fsys}, Config{KubeEnv: names[0], MasterCerts: strings.Join(names[1:], "")})
	env, err := n.read(context.Background())
	if err != nil {
		return "", err
	}
	n.known.trial = env
	return n.describe(env)
}

func (n *instance) describe(env *kubeenv.Env) (string, error) {
	description, err := yaml.Marshal(env)
	return n.Redact(string(description) + describeKeys(env)), err
}

func (n *instance) read(ctx context.Context) (*kubeenv.Env, error) {
	a, err := n.published(ctx)
	if err != nil {
		return nil, err
	}
	return n.parse(a)
}

// source names where kube-env comes from.
func (n *instance) source() string {
	if n.cfg.KubeEnv != "" {
		return n.cfg.KubeEnv
	}
	return "attribute kube-env"
}

// published returns the attributes as their source has them now.
func (n *instance) published(ctx context.Context) (a kubeenv.Attributes, err error) {
	if n.cfg.KubeEnv != "" {
		if a.KubeEnv, err = n.file(n.cfg.KubeEnv); err == nil && n.cfg.MasterCerts != "" {
			a.MasterCerts, err = n.file(n.cfg.MasterCerts)
		}
		return a, err
	}
	if a.KubeEnv, err = n.metadata(ctx, "attributes/kube-env"); err != nil {
		return a, err
	}
	for _, optional := range []struct {
		name  string
		value *string
	}{
		{"attributes/kube-master-certs", &a.MasterCerts}, {"attributes/kubelet-config", &a.KubeletConfig},
		{"attributes/k8s-user-startup-script", &a.UserScript}, {"network-interfaces/0/ip-aliases/0", &a.AliasRange},
	} {
		if optional.value == &a.AliasRange && !strings.Contains(a.KubeEnv, "ENABLE_IP_ALIASES") {
			continue
		}
		if *optional.value, err = n.metadata(ctx, optional.name); err != nil && !errors.Is(err, actions.ErrNotFound) {
			return a, err
		}
	}
	return a, nil
}

func (n *instance) file(name string) (string, error) {
	content, err := files.Read(n.host.FS, name, kubeenv.Limit)
	if err != nil {
		return "", err
	}
	return asText(name, content)
}

// metadata returns a value of the instance.
func (n *instance) metadata(ctx context.Context, name string) (string, error) {
	if n.cfg.MetadataHost == "" {
		return "", errors.New("neither a kube-env file nor a metadata server is configured")
	}
	body, err := n.host.Network.Fetch(ctx, actions.Request{
		URL:    "http://" + n.cfg.MetadataHost + "/computeMetadata/v1/instance/" + name,
		Header: map[string]string{"Metadata-Flavor": "Google"},
	})
	if err != nil {
		return "", err
	}
	defer body.Close()
	content, err := io.ReadAll(io.LimitReader(body, kubeenv.Limit+1))
	if err != nil {
		return "", err
	}
	if len(content) > kubeenv.Limit {
		return "", fmt.Errorf("attribute %s: %w of %d bytes", path.Base(name), files.ErrTooLarge, kubeenv.Limit)
	}
	return asText("attribute "+path.Base(name), content)
}

// asText refuses what would not come back the same from the JSON it is stored in.
func asText(name string, content []byte) (string, error) {
	if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
		return "", fmt.Errorf("%s: not text in UTF-8", name)
	}
	return string(content), nil
}

func (n *instance) parse(a kubeenv.Attributes) (*kubeenv.Env, error) {
	env, err := kubeenv.Parse(a)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", n.source(), err)
	}
	return env, nil
}
