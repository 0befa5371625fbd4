package translation

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// shortestTimeout is in milliseconds. Anything less was meant as seconds.
const shortestTimeout = 1000

func (d *document) inspectTransports() (problems []Problem) {
	for _, key := range slices.Sorted(maps.Keys(d.Transports)) {
		t, place := d.Transports[key], transportLabel(key)
		if t.Proxy != "" {
			if fault := addressFault("the proxy", t.Proxy, "http", "https", "socks5"); fault != "" {
				problems = append(problems, d.problem(BadTransport, place, "%s", fault))
			}
		}
		if t.Timeout > 0 && t.Timeout < shortestTimeout {
			problems = append(problems, d.problem(BadTransport, place,
				"the timeout is in milliseconds, and %d is too short for a whole download", t.Timeout))
		}
		for i, c := range t.TLS.Certificates {
			if fault := c.fault(time.Now()); fault != "" {
				problems = append(problems, d.problem(BadTransport, within(place, fmt.Sprintf("certificate %d", i+1)), "%s", fault))
			}
		}
	}
	return problems
}

// fault says why Virtlet would drop a part of the entry, or could not use it.
// Either field may hold any blocks, and only the first key counts.
func (c certificate) fault(now time.Time) string {
	var certificates []*x509.Certificate
	var key crypto.Signer
	for _, field := range []struct{ name, text string }{{"key", c.Key}, {"cert", c.Cert}} {
		blocks := 0
		for block, rest := pem.Decode([]byte(field.text)); block != nil; block, rest = pem.Decode(rest) {
			blocks++
			if block.Type == "CERTIFICATE" {
				parsed, err := x509.ParseCertificate(block.Bytes)
				if err != nil {
					return fmt.Sprintf("PEM block %d of %s is not a valid certificate", blocks, field.name)
				}
				certificates = append(certificates, parsed)
			} else if key == nil && strings.HasSuffix(block.Type, "PRIVATE KEY") {
				if key = parseKey(block.Bytes); key == nil {
					return fmt.Sprintf("PEM block %d of %s is not an unencrypted RSA or ECDSA key", blocks, field.name)
				}
			}
		}
		if field.text != "" && blocks < max(1, strings.Count(field.text, "-----BEGIN")) {
			return field.name + " is not valid PEM; it takes the text itself, as a | block that keeps the line breaks"
		}
	}
	if len(certificates) == 0 {
		return "it has no certificate"
	}
	for _, parsed := range certificates {
		if fault := usageFault(parsed, key, now); fault != "" {
			return fault
		}
	}
	if key != nil && !slices.ContainsFunc(certificates, func(c *x509.Certificate) bool { return !c.IsCA }) {
		return "the key is not used, as a certificate marked CA never becomes a client certificate"
	}
	return ""
}

func usageFault(c *x509.Certificate, key crypto.Signer, now time.Time) string {
	switch {
	case now.After(c.NotAfter):
		return fmt.Sprintf("the certificate of %q expired on %s", c.Subject.CommonName, c.NotAfter.Format(time.DateOnly))
	case c.IsCA:
		return ""
	case key == nil:
		return fmt.Sprintf("the certificate of %q is dropped, as it is no CA and has no key", c.Subject.CommonName)
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(c.PublicKey) {
		return fmt.Sprintf("the key does not belong to the certificate of %q", c.Subject.CommonName)
	}
	return ""
}

// parseKey returns nil for a key that Virtlet cannot use.
func parseKey(der []byte) crypto.Signer {
	wrapped, _ := x509.ParsePKCS8PrivateKey(der)
	switch key := wrapped.(type) {
	case *rsa.PrivateKey:
		return key
	case *ecdsa.PrivateKey:
		return key
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key
	}
	return nil
}
