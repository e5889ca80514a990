// Package pki issues certificates from a certificate authority that k3s made.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	fileLimit = 1 << 20
	// backdating lets a verifier's clock be behind.
	backdating = 24 * time.Hour
)

// Pair is a certificate and its private key, in PEM.
type Pair struct{ Certificate, Key []byte }

// Authority is a certificate authority.
type Authority struct{ signer tls.Certificate }

// Load reads an authority's files. If the first holds a chain, its first
// certificate is the one that signs.
func Load(fsys actions.FS, certificateFile, keyFile string) (Authority, error) {
	certificate, err := files.Read(fsys, certificateFile, fileLimit)
	if err != nil {
		return Authority{}, err
	}
	key, err := files.Read(fsys, keyFile, fileLimit)
	if err != nil {
		return Authority{}, err
	}
	signer, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return Authority{}, fmt.Errorf("%s and %s: %w", certificateFile, keyFile, err)
	}
	return Authority{signer}, nil
}

// Issue makes a P-256 key, and a certificate for it that clients and servers
// can use from a day before now until lifetime after.
func (a Authority) Issue(subject pkix.Name, now time.Time, lifetime time.Duration) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               subject,
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageKeyAgreement | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}, a.signer.Leaf, key.Public(), a.signer.PrivateKey)
	if err != nil {
		return Pair{}, fmt.Errorf("issue a certificate for %v: %w", subject, err)
	}
	return Pair{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}),
	}, nil
}

// Issued reports whether the authority signed the pair's certificate, and that
// has not expired by now.
func (a Authority) Issued(p Pair, now time.Time) bool {
	pair, err := tls.X509KeyPair(p.Certificate, p.Key)
	return err == nil && pair.Leaf.CheckSignatureFrom(a.signer.Leaf) == nil && now.Before(pair.Leaf.NotAfter)
}
