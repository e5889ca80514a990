// Package pki makes the P-256 certificates that the stand-ins use.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"slices"
	"time"
)

const year = 365 * 24 * time.Hour

// Pair is a certificate and its key, both PEM.
type Pair struct{ Cert, Key []byte }

// Subject says whom a certificate is for.
type Subject struct {
	Name   string
	Groups []string
	// Hosts are the names and addresses that it may serve.
	Hosts []string
}

// NewKey returns a private key in PEM.
func NewKey() ([]byte, error) {
	_, encoded, err := newKey()
	return encoded, err
}

func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}

// NewCA returns a self-signed authority that lasts ten years.
func NewCA(name string) (Pair, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(10 * year),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}, nil)
}

// Issue returns a client and server certificate, signed by p, that lasts a year.
func (p Pair) Issue(subject Subject) (Pair, error) {
	ca, err := p.TLS()
	if err != nil {
		return Pair{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: subject.Name, Organization: subject.Groups}, NotAfter: time.Now().Add(year),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	for _, host := range subject.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, &ca)
}

func sign(template *x509.Certificate, ca *tls.Certificate) (Pair, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return Pair{}, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	return Pair{pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM}, err
}

// TLS parses the pair, and fails if the key is not the certificate's.
func (p Pair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(p.Cert, p.Key) }

// Leaf parses the certificate alone.
func (p Pair) Leaf() (*x509.Certificate, error) {
	block, _ := pem.Decode(p.Cert)
	if block == nil {
		return nil, errors.New("data does not contain any valid RSA or ECDSA certificates")
	}
	return x509.ParseCertificate(block.Bytes)
}

// Signed reports whether p issued leaf.
func (p Pair) Signed(leaf Pair) bool {
	ca, caErr := p.Leaf()
	cert, err := leaf.Leaf()
	return caErr == nil && err == nil && cert.CheckSignatureFrom(ca) == nil
}

// Serves reports whether p is whole, names all the hosts, and has more than 120
// days left.
func (p Pair) Serves(hosts []string) bool {
	cert, err := p.TLS()
	return err == nil && time.Until(cert.Leaf.NotAfter) > 120*24*time.Hour &&
		!slices.ContainsFunc(hosts, func(host string) bool { return cert.Leaf.VerifyHostname(host) != nil })
}

// Hosts returns the names and addresses in p's certificate, if that parses.
func (p Pair) Hosts() []string {
	cert, err := p.Leaf()
	if err != nil {
		return nil
	}
	hosts := cert.DNSNames
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// Pool returns a pool of the certificates in PEM data.
func Pool(certs []byte) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certs)
	return pool
}

// Client returns the settings of a client that presents p and trusts ca.
func (p Pair) Client(ca []byte) (*tls.Config, error) {
	cert, err := p.TLS()
	return &tls.Config{RootCAs: Pool(ca), Certificates: []tls.Certificate{cert}}, err
}
