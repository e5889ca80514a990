// Package redact removes secrets from text.
package redact

import (
	"regexp"
	"strings"
)

// Mark stands in the place of a secret.
const Mark = "[redacted]"

// keyLimit is more than the PEM of any key in use.
const keyLimit = 8 << 10

var (
	keyHead    = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----`)
	keyTail    = regexp.MustCompile(`-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----`)
	encodedPEM = regexp.MustCompile(`LS0tLS1CRUdJTi[\w+/=]*`)
)

// Keys removes private keys from text, and any PEM block in base64. Of a key
// that never ends it removes as much as a key could fill.
func Keys(text string) string {
	var kept strings.Builder
	for head := keyHead.FindStringIndex(text); head != nil; head = keyHead.FindStringIndex(text) {
		kept.WriteString(text[:head[0]] + Mark)
		text = text[head[1]:]
		block := text
		if next := keyHead.FindStringIndex(text); next != nil {
			block = text[:next[0]]
		}
		end := min(len(block), keyLimit)
		if tail := keyTail.FindStringIndex(block); tail != nil {
			end = tail[1]
		}
		text = text[end:]
	}
	return encodedPEM.ReplaceAllString(kept.String()+text, Mark)
}
