package system

import (
	"crypto/tls"
	"crypto/x509"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
)

func tlsConfig(t actions.TLS) (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: t.Unverified}
	if len(t.Authority) > 0 {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(t.Authority) {
			return nil, errors.New("the authority to trust is no certificate")
		}
	}
	if len(t.Certificate) == 0 {
		return config, nil
	}
	pair, err := tls.X509KeyPair(t.Certificate, t.Key)
	config.Certificates = []tls.Certificate{pair}
	return config, err
}
