package addons

import (
	"bytes"
	"context"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	debugRolesFile    = "/etc/debuguser-role-binding.yaml"
	debugUserLifetime = 3650 * 24 * time.Hour
	kubeconfigLimit   = 1 << 20
)

// kubeconfig has no place for a credential other than the one certificate, so
// none of the administrator's can pass through it.
type kubeconfig struct {
	APIVersion     string          `json:"apiVersion"`
	Kind           string          `json:"kind"`
	Clusters       json.RawMessage `json:"clusters"`
	Contexts       json.RawMessage `json:"contexts"`
	CurrentContext string          `json:"current-context"`
	Users          []struct {
		Name string      `json:"name"`
		User credentials `json:"user"`
	} `json:"users"`
}

type credentials struct {
	Certificate []byte `json:"client-certificate-data"`
	Key         []byte `json:"client-key-data"`
}

func readKubeconfig(fsys actions.FS, name string) (config kubeconfig, err error) {
	content, err := files.Read(fsys, name, kubeconfigLimit)
	if err != nil {
		return config, err
	}
	config, err = files.Decode(fsys, content, func(content []byte) (config kubeconfig, err error) {
		err = yaml.Unmarshal(content, &config)
		return config, err
	})
	if err != nil || len(config.Users) != 1 { // the decoder's error might quote a key
		return config, fmt.Errorf("%s: not a kubeconfig with one user", name)
	}
	config.Users = slices.Clone(config.Users)
	return config, nil
}

func (s *Steps) debugUser() addOn {
	return addOn{
		AddOn: actions.AddOn{
			Name: "debug-user", Loss: "The debug user is not made yet, so edgeview cannot use kubectl.",
			Wanted: always, Files: []string{debugRolesFile}, Apply: onHost(s.CreateDebugUser), Refresh: onHost(s.applyDebugRoles),
			Missing: unless(func() bool { return s.d.Has(device.DebugUserDone) }, "the debug user"),
		},
		tended: true, footprint: footprint{manifests: shippedAs(nil, debugRolesFile), complete: s.completeDebugRoles},
	}
}

// CreateDebugUser makes the kubeconfig that edgeview uses, and its roles.
func (s *Steps) CreateDebugUser(ctx context.Context) error {
	if s.d.Has(device.DebugUserDone) {
		return nil
	}
	return s.KeepDebugUser(ctx)
}

// KeepDebugUser makes the debug user again if it is missing, is near its end, or is
// from the future or another CA.
func (s *Steps) KeepDebugUser(ctx context.Context) error {
	if s.d.Has(device.DebugUserDone) {
		if renewed, err := s.renewedDebugConfig(); renewed == nil {
			return err
		}
	}
	if err := s.makeDebugUser(ctx); err != nil {
		return err
	}
	return s.d.Mark(device.DebugUserDone)
}

// makeDebugUser applies the roles first: a good kubeconfig then vouches for them.
func (s *Steps) makeDebugUser(ctx context.Context) error {
	if err := s.applyDebugRoles(ctx); err != nil {
		return err
	}
	renewed, err := s.renewedDebugConfig()
	if err != nil || renewed == nil {
		return err
	}
	// The chore that copies it for edgeview must be the copy's only writer.
	return files.Write(s.d.FS, actions.DebugKubeconfigFile, renewed, 0o644)
}

func (s *Steps) applyDebugRoles(ctx context.Context) error {
	m, err := s.completeDebugRoles(ctx, "", []string{debugRolesFile})
	if err != nil {
		return err
	}
	return m.Apply(ctx, s.d.Host)
}

// completeDebugRoles puts the admission policies first. Later images grant the
// user a shell in every pod, and rely on those to keep it out of the system's.
func (s *Steps) completeDebugRoles(_ context.Context, _ string, names []string) (kube.Manifest, error) {
	m, err := s.read(names...)
	var limits, grants kube.Manifest
	for _, item := range m {
		if strings.HasPrefix(item.Kind.Name(), "ValidatingAdmissionPolicy") {
			limits = append(limits, item)
		} else {
			grants = append(grants, item)
		}
	}
	return append(limits, grants...), err
}

// renewedDebugConfig returns a new kubeconfig for the debug user, or nil if the
// present one works.
func (s *Steps) renewedDebugConfig() ([]byte, error) {
	authority, err := pki.Load(s.d.FS, k3s.TLSDir+"/client-ca.crt", k3s.TLSDir+"/client-ca.key")
	if err != nil {
		return nil, err
	}
	config, err := readKubeconfig(s.d.FS, actions.KubeconfigFile)
	if err != nil {
		return nil, err
	}
	now := s.d.Clock.Now()
	old, err := readKubeconfig(s.d.FS, actions.DebugKubeconfigFile)
	if err == nil && bytes.Equal(old.Clusters, config.Clusters) && authority.Issued(pki.Pair(old.Users[0].User), now.Add(renewBefore)) &&
		!now.Before(pki.Parse(old.Users[0].User.Certificate).NotBefore) {
		return nil, nil
	}
	pair, err := authority.Issue(pkix.Name{CommonName: "debugging-user", Organization: []string{"rbac"}}, now, debugUserLifetime)
	if err != nil {
		return nil, err
	}
	config.Users[0].User = credentials(pair)
	return yaml.Marshal(config)
}
