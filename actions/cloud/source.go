package cloud

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Describe checks a kube-env file, and returns how it is read, as YAML without
// its keys, certificates and tokens.
func Describe(fsys actions.FS, name string) (string, error) {
	n := &instance{host: actions.Host{FS: fsys}, cfg: Config{KubeEnv: name}}
	env, err := n.read(context.Background())
	if err != nil {
		return "", err
	}
	description, err := yaml.Marshal(env)
	return string(description), err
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
		content, err := files.Read(n.host.FS, n.cfg.KubeEnv, kubeenv.Limit)
		if err == nil {
			a.KubeEnv, err = asText(n.cfg.KubeEnv, content)
		}
		return a, err
	}
	if a.KubeEnv, err = n.attribute(ctx, "kube-env"); err != nil {
		return a, err
	}
	for _, optional := range []struct {
		name  string
		value *string
	}{
		{"kube-master-certs", &a.MasterCerts}, {"kubelet-config", &a.KubeletConfig}, {"k8s-user-startup-script", &a.UserScript},
	} {
		if *optional.value, err = n.attribute(ctx, optional.name); err != nil && !errors.Is(err, actions.ErrNotFound) {
			return a, err
		}
	}
	return a, nil
}

func (n *instance) attribute(ctx context.Context, name string) (string, error) {
	if n.cfg.MetadataHost == "" {
		return "", errors.New("neither a kube-env file nor a metadata server is configured")
	}
	body, err := n.host.Network.Fetch(ctx, actions.Request{
		URL:    "http://" + n.cfg.MetadataHost + "/computeMetadata/v1/instance/attributes/" + name,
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
		return "", fmt.Errorf("attribute %s: %w of %d bytes", name, files.ErrTooLarge, kubeenv.Limit)
	}
	return asText("attribute "+name, content)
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
