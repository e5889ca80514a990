package kubeenv

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

const hostPattern = `[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?`

// option returns a flag with its values, or nothing if there are none.
func option(name string, values ...string) []string {
	if value := strings.Join(values, ","); value != "" {
		return []string{"--" + name + "=" + value}
	}
	return nil
}

func (v *values) items(key, pattern, want string) []string {
	items, valid := v.list(key), regexp.MustCompile(`^`+pattern+`$`)
	return slices.DeleteFunc(items, func(item string) bool {
		if !valid.MatchString(item) {
			v.problem(key, "%.80q is not %s", item, want)
		}
		return !valid.MatchString(item)
	})
}

func (v *values) archive(name string) Archive {
	a := Archive{
		Name: name,
		URLs: v.list(name + "_URL"),
		Hash: strings.ToLower(v.match(name+"_HASH", `(?i)`+HashPattern, "a SHA-512, SHA-256 or SHA-1 in hexadecimal")),
	}
	for i, mirror := range a.URLs {
		if !isURL(mirror) {
			v.problem(name+"_URL", "mirror %d is not an https or http URL without a password", i+1)
		}
	}
	return a
}

func isURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http") && u.User == nil && !strings.Contains(text, " ")
}

// HashPattern matches the digests that an archive can be checked against.
const HashPattern = `([0-9a-f]{128}|[0-9a-f]{64}|[0-9a-f]{40})`

func (v *values) path(key string) string { return v.match(key, `(/[\w.-]+)+/?`, "an absolute path") }

// count returns 0 for a key that is not set.
func (v *values) count(key string, limit int) int {
	digits := v.number(key)
	n, _ := strconv.Atoi(digits)
	if n > limit {
		v.problem(key, "%s is more than %d", digits, limit)
		return 0
	}
	return n
}

func (v *values) seconds(key string) string {
	if digits := v.number(key); digits != "" {
		return digits + "s"
	}
	return ""
}

func (v *values) endpoint(key string) (host string, port uint16) {
	host, digits, _ := strings.Cut(v.match(key, hostPattern+`(:\d+)?`, "a host name or an IPv4 address, with or without a port"), ":")
	number, err := strconv.ParseUint(cmp.Or(digits, "443"), 10, 16)
	if err != nil || number == 0 {
		v.problem(key, "%.80s is not a port", digits)
	}
	return strings.ToLower(host), uint16(number)
}

func (v *values) prefix(key string) netip.Prefix {
	value := v.get(key)
	prefix, _ := netip.ParsePrefix(value)
	if value != "" && !prefix.Addr().Is4() {
		v.problem(key, "%.80q is not an IPv4 range like 10.0.0.0/16", value)
	}
	return prefix.Masked()
}

func (v *values) address(key string) netip.Addr {
	value := v.get(key)
	address, _ := netip.ParseAddr(value)
	if value != "" && !address.Is4() {
		v.problem(key, "%.80q is not an IPv4 address", value)
		return netip.Addr{}
	}
	return address
}

func (v *values) certificates(key string) []byte {
	certificates := v.pem(key)
	if certificates != nil && publicKey(certificates) == nil {
		v.problem(key, "does not start with a certificate")
	}
	return certificates
}

// pair returns a certificate with its key, or nothing if neither is set.
func (v *values) pair(certificateKey, keyKey string) pki.Pair {
	before := len(v.problems)
	p := pki.Pair{Certificate: v.pem(certificateKey), Key: v.pem(keyKey)}
	if _, err := tls.X509KeyPair(p.Certificate, p.Key); err != nil && len(v.problems) == before && len(p.Certificate)+len(p.Key) > 0 {
		v.problem(certificateKey+" and "+keyKey, "%v", err)
	}
	return p
}

func publicKey(certificates []byte) []byte {
	block, _ := pem.Decode(certificates)
	if block == nil {
		return nil
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil
	}
	return certificate.RawSubjectPublicKeyInfo
}
