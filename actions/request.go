package actions

import "errors"

// ErrUnauthorized says that a server has answered with status 401.
var ErrUnauthorized = errors.New("not authorized")

// TLS says whom a [Request] trusts, and as whom it is made. The zero value
// trusts the system's authorities and shows no certificate.
type TLS struct {
	// Authority holds, in PEM, the only certificates to trust.
	Authority []byte
	// Unverified trusts any server. It is for fetching an Authority.
	Unverified bool
	// Certificate and Key are the client's, in PEM.
	Certificate, Key []byte
}

// Sources are tried before a URL itself. Each holds https://HOST/PATH as HOST/PATH.
type Sources struct {
	// Artifacts is a local directory, which need not exist.
	Artifacts string `yaml:"artifacts"`
	// Mirrors are base URLs.
	Mirrors []string `yaml:"mirrors"`
}
