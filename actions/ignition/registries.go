package ignition

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

const registriesPath = rke2Dir + "registries.yaml"

// Registries becomes RKE2's registries.yaml. The keys name registries.
type Registries struct {
	Mirrors map[string]Mirror   `json:"mirrors"`
	Configs map[string]Registry `json:"configs"`
}

// Mirror says where a registry's images are pulled from.
type Mirror struct {
	Endpoint []string          `json:"endpoint" yaml:"endpoint"`
	Rewrite  map[string]string `json:"rewrite" yaml:"rewrite,omitempty"`
}

// Registry says how to connect to a registry.
type Registry struct {
	// AuthSecret holds username and password, or identity-token.
	AuthSecret Reference   `json:"authSecret"`
	TLS        RegistryTLS `json:"tls"`
}

// RegistryTLS says how a registry and the node know each other.
type RegistryTLS struct {
	// TLSConfigSecret holds any of ca.crt, tls.crt and tls.key.
	TLSConfigSecret    Reference `json:"tlsConfigSecret"`
	InsecureSkipVerify bool      `json:"insecureSkipVerify"`
}

// These are the parts of registries.yaml.
type (
	registriesFile struct {
		Mirrors map[string]Mirror         `yaml:"mirrors,omitempty"`
		Configs map[string]registryAccess `yaml:"configs,omitempty"`
	}
	registryAccess struct {
		Auth registryAuth  `yaml:"auth,omitempty"`
		TLS  registryTrust `yaml:"tls,omitempty"`
	}
	registryAuth struct {
		Username      anyText `yaml:"username,omitempty"`
		Password      anyText `yaml:"password,omitempty"`
		IdentityToken anyText `yaml:"identity_token,omitempty"`
	}
	registryTrust struct {
		CAFile             string `yaml:"ca_file,omitempty"`
		CertFile           string `yaml:"cert_file,omitempty"`
		KeyFile            string `yaml:"key_file,omitempty"`
		InsecureSkipVerify bool   `yaml:"insecure_skip_verify,omitempty"`
	}
)

func (d *draft) registries() {
	const field = "privateRegistriesConfig"
	r := d.Spec.PrivateRegistriesConfig
	if len(r.Mirrors)+len(r.Configs) == 0 {
		return
	}
	if other := d.own.text("private-registry"); other != "" && other != registriesPath {
		d.warnf("%s: ignored, as the RKE2 config file sets private-registry", field)
		return
	}
	d.derive(registriesPath, 0o640, func() string {
		for _, name := range slices.Sorted(maps.Keys(r.Mirrors)) {
			d.filled(field, strings.Join(slices.Concat([]string{name}, r.Mirrors[name].Endpoint), " "))
			// In a rewrite, ${name} may be a group of the pattern.
			d.scan(field, strings.Join(pairs(r.Mirrors[name].Rewrite, " "), " "))
		}
		out := registriesFile{Mirrors: r.Mirrors, Configs: map[string]registryAccess{}}
		for _, name := range slices.Sorted(maps.Keys(r.Configs)) {
			d.filled(field, name)
			at, config := field+".configs."+name, r.Configs[name]
			out.Configs[name] = registryAccess{
				Auth: d.registryAuth(d.object(at+".authSecret", secret, config.AuthSecret)),
				TLS:  d.registryTrust(name, d.object(at+".tls.tlsConfigSecret", secret, config.TLS.TLSConfigSecret), config.TLS.InsecureSkipVerify),
			}
		}
		return d.marshal(out)
	})
}

func (d *draft) registryAuth(s source) (auth registryAuth) {
	if !s.named() {
		return auth
	}
	if s.has("identity-token") {
		auth.IdentityToken = anyText(s.need("identity-token"))
	}
	if !s.has("identity-token") || s.has("username") && s.has("password") {
		auth.Username, auth.Password = anyText(s.need("username")), anyText(s.need("password"))
	}
	return auth
}

func (d *draft) registryTrust(registry string, s source, insecure bool) registryTrust {
	dir := rke2Dir + "tls/" + regexp.MustCompile(`[^\w.-]`).ReplaceAllString(registry, "_")
	write := func(key string, mode int) string {
		if !s.has(key) {
			return ""
		}
		d.derive(dir+"/"+key, mode, func() string { return s.need(key) })
		return dir + "/" + key
	}
	trust := registryTrust{CAFile: write("ca.crt", 0o644), CertFile: write("tls.crt", 0o644), KeyFile: write("tls.key", 0o600)}
	if s.named() && trust == (registryTrust{}) {
		s.need("ca.crt")
	}
	trust.InsecureSkipVerify = insecure
	return trust
}
