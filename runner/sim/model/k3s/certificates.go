package k3s

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	year = 365 * 24 * time.Hour
	// renewal is how long before its end a start replaces a leaf.
	renewal = 120 * 24 * time.Hour
)

// request is all that decides the bytes of a pair.
type request struct {
	name      string
	seed      string
	notBefore int64
	issuer    *pair // nil for a CA
}

// pair is a real P-256 certificate and its key, so that a runner can parse
// them and sign with them.
type pair struct {
	certPEM, keyPEM string
	hash            string // of certPEM
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	issuer          *pair
}

// issue returns a pair that is valid from between one and two hours before now.
func (c *Cache) issue(name, seed string, now time.Time, issuer *pair) *pair {
	p, err := c.issued.get(request{name, seed, now.Truncate(time.Hour).Add(-time.Hour).Unix(), issuer}, sign)
	machine.Must(err)
	c.known.LoadOrStore(p.certPEM, p)
	c.known.LoadOrStore(p.keyPEM, p)
	return c.parse(p.certPEM)
}

// parse returns the pair that a certificate or key belongs to, or nil for any other text. PEM needs no last newline.
func (c *Cache) parse(text string) *pair {
	known, _ := c.known.Load(strings.TrimSuffix(text, "\n") + "\n")
	p, _ := known.(*pair)
	return p
}

// sign uses no randomness, so the same request gives the same bytes. No two CAs have the same key,
// or a leaf's bytes would not tell its issuer.
func sign(r request) (*pair, error) {
	material := r.seed + r.name
	if r.issuer == nil {
		material += strconv.FormatInt(r.notBefore, 10)
	}
	secret := sha256.Sum256([]byte(material))
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), secret[:])
	if err != nil {
		return nil, err
	}
	from := time.Unix(r.notBefore, 0)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "k3s-" + r.name},
		NotBefore: from, NotAfter: from.Add(10 * year),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	if r.name == "client-admin" {
		template.Subject.Organization = []string{"system:masters"}
	}
	parent, signer := template, key
	if r.issuer != nil {
		template.NotAfter, template.KeyUsage, template.IsCA = from.Add(year), x509.KeyUsageDigitalSignature, false
		parent, signer = r.issuer.cert, r.issuer.key
	}
	der, err := x509.CreateCertificate(nil, template, parent, &key.PublicKey, signer)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	p := &pair{
		certPEM: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		keyPEM:  string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})),
		key:     key, issuer: r.issuer,
	}
	p.hash = digest(p.certPEM)
	p.cert, err = x509.ParseCertificate(der)
	return p, err
}

// validAt returns the error that a TLS handshake would give.
func (p *pair) validAt(now time.Time) error {
	const invalid = "tls: failed to verify certificate: x509: certificate has expired or is not yet valid: current time %s is %s %s"
	switch {
	case now.Before(p.cert.NotBefore):
		return fmt.Errorf(invalid, now.Format(time.RFC3339), "before", p.cert.NotBefore.Format(time.RFC3339))
	case now.After(p.cert.NotAfter):
		return fmt.Errorf(invalid, now.Format(time.RFC3339), "after", p.cert.NotAfter.Format(time.RFC3339))
	case p.issuer != nil:
		return p.issuer.validAt(now)
	}
	return nil
}
