// Package pki makes certificate authorities, and issues certificates.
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
	"net/netip"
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

// Parse returns the first certificate in PEM data, or nil if that cannot be read.
func Parse(encoded []byte) *x509.Certificate {
	block, _ := pem.Decode(encoded)
	if block == nil {
		return nil
	}
	certificate, _ := x509.ParseCertificate(block.Bytes)
	return certificate
}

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
	a, err := Pair{certificate, key}.Authority()
	if err != nil {
		return Authority{}, fmt.Errorf("%s and %s: %w", certificateFile, keyFile, err)
	}
	return a, nil
}

// Authority returns the authority that signs with the pair.
func (p Pair) Authority() (Authority, error) {
	signer, err := tls.X509KeyPair(p.Certificate, p.Key)
	return Authority{signer}, err
}

// NewAuthority makes the self-signed pair of an authority.
func NewAuthority(name string, now time.Time, lifetime time.Duration) (Pair, error) {
	return Authority{}.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}, now, lifetime)
}

// Issue makes a P-256 key, and a certificate for it that clients and servers
// can use from a day before now until lifetime after. The hosts are the names
// and addresses that it may serve.
func (a Authority) Issue(subject pkix.Name, now time.Time, lifetime time.Duration, hosts ...string) (Pair, error) {
	template := &x509.Certificate{
		Subject:     subject,
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageKeyAgreement | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, address.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template, now, lifetime)
}

// IssueForLife is [Authority.Issue] for as long as the authority itself is valid,
// whatever the clock says. It is for a key that is never stored.
func (a Authority) IssueForLife(subject pkix.Name) (Pair, error) {
	from := a.signer.Leaf.NotBefore.Add(backdating)
	return a.Issue(subject, from, a.signer.Leaf.NotAfter.Sub(from))
}

// sign certifies a new key. The zero authority lets that key sign for itself.
func (a Authority) sign(template *x509.Certificate, now time.Time, lifetime time.Duration) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	parent, parentKey := a.signer.Leaf, a.signer.PrivateKey
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = now.Add(-backdating), now.Add(lifetime), true
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	if err != nil {
		return Pair{}, fmt.Errorf("issue a certificate for %v: %w", template.Subject, err)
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
