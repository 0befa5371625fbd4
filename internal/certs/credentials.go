package certs

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/lazy"
	"virtlet-agent/internal/reach"
)

const fileLimit = 1 << 20

// credentials are the files of one end of a TLS connection.
type credentials struct {
	ca, cert, key string
	// revoked is a revocation list, which need not exist.
	revoked string
	client  bool
	// optional says that the certificate and its key need not exist.
	optional bool
	// name, if set, is the host name that peers expect.
	name string
}

// A verdict is what the files of some credentials show.
type verdict struct {
	faults []fault
	// leaf is nil if the certificate is missing or unreadable.
	leaf *x509.Certificate
	ends []check.Measurement
}

// A fault is a finding about one file.
type fault struct {
	check.Result
	// fatal says that libvirtd and QEMU refuse to load the credentials.
	fatal bool
}

// An examiner reads files as the program that loads them.
type examiner struct {
	files *reach.View
	// warnBelow is the share of a lifetime, in percent, that must be left.
	warnBelow float64
	verdict
}

func examine(ctx context.Context, files *reach.View, c credentials, warnBelow float64) verdict {
	x := &examiner{files: files, warnBelow: warnBelow}
	authorities := x.certificates(ctx, c.ca, false)
	chain := x.certificates(ctx, c.cert, c.optional)
	var issuers []*x509.Certificate
	if len(chain) > 0 {
		x.leaf = chain[0]
		x.dates(c.cert, "certificate", x.leaf, true)
		x.purpose(c)
		x.pairing(ctx, c)
		x.revocation(ctx, c)
		if issuers = issuersOf(x.leaf, authorities, chain[1:]); len(issuers) == 0 && len(authorities) > 0 {
			x.add(true, invalid.Found("the certificate %s is not signed by an authority in %s", c.cert, c.ca))
		}
	}
	for _, authority := range authorities {
		// One that has been replaced may run out, but many versions refuse the whole file after that.
		if needed := slices.Contains(issuers, authority); needed || len(authorities) == 1 || time.Now().After(authority.NotAfter) {
			x.dates(c.ca, fmt.Sprintf("authority %q in", authority.Subject.CommonName), authority, needed)
		}
	}
	return x.verdict
}

func (x *examiner) add(fatal bool, r check.Result) { x.faults = append(x.faults, fault{r, fatal}) }

// GnuTLS, which libvirt and QEMU use, finds a block wherever it begins.
var indentation = lazy.Regexp(`(?m)^[\x{feff} \t]+`)

// blocks returns the PEM blocks of a file, and false if it could not be read.
func (x *examiner) blocks(ctx context.Context, file string, optional bool) (blocks []*pem.Block, read bool) {
	data, err := reach.Open(ctx, x.files, file, func(f *os.File) ([]byte, error) {
		return io.ReadAll(io.LimitReader(f, fileLimit))
	})
	switch o := reach.AsObstacle(err); {
	case err == nil:
		for block, rest := pem.Decode(indentation().ReplaceAll(data, nil)); block != nil; block, rest = pem.Decode(rest) {
			blocks = append(blocks, block)
		}
	case o == nil || o.Kind == reach.Hung:
		x.add(false, check.CannotLook(err))
	case o.Kind != reach.Missing:
		x.add(true, unreadable.Found("%v", o).WithRemedy("%s", o.Remedy()))
	case !optional:
		x.add(true, missing.Found("%s", o.Cause()))
	}
	return blocks, err == nil
}

func (x *examiner) certificates(ctx context.Context, file string, optional bool) (all []*x509.Certificate) {
	blocks, read := x.blocks(ctx, file, optional)
	blocks = slices.DeleteFunc(blocks, func(b *pem.Block) bool { return b.Type != "CERTIFICATE" })
	if read && len(blocks) == 0 {
		x.add(true, invalid.Found("%s holds no certificate in PEM form", file))
	}
	for _, block := range blocks {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil { // not fatal, as GnuTLS accepts more than Go does
			x.add(false, invalid.Found("%s holds a malformed certificate (%v)", file, err))
			return nil
		}
		all = append(all, cert)
	}
	return all
}

func day(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// nearEnd reports whether less than a share of a certificate's lifetime is left, in percent.
func nearEnd(c *x509.Certificate, share float64) bool {
	// In seconds, as a Duration cannot hold the time until the year 9999.
	return float64(c.NotAfter.Unix()-time.Now().Unix()) < share/100*float64(c.NotAfter.Unix()-c.NotBefore.Unix())
}

func (x *examiner) dates(file, what string, c *x509.Certificate, needed bool) {
	x.ends = append(x.ends, endGauge.At(float64(c.NotAfter.Unix()), file))
	switch now := time.Now(); {
	case now.After(c.NotAfter) && !needed:
		x.add(false, expired.Found("the %s %s expired on %s", what, file, day(c.NotAfter)).
			WithRemedy("renew it, or take it out of %s: many versions of libvirt and QEMU refuse the whole file", file))
	case now.After(c.NotAfter):
		x.add(true, expired.Found("the %s %s expired on %s", what, file, day(c.NotAfter)))
	case now.Before(c.NotBefore):
		x.add(needed, invalid.Found("the %s %s is not valid before %s", what, file, day(c.NotBefore)).
			WithRemedy("set the clock of this host, or of the one that issued the certificate"))
	case nearEnd(c, x.warnBelow):
		x.add(false, expiring.Found("the %s %s expires on %s", what, file, day(c.NotAfter)))
	}
}

func (x *examiner) purpose(c credentials) {
	role, usage := "server", x509.ExtKeyUsageServerAuth
	if c.client {
		role, usage = "client", x509.ExtKeyUsageClientAuth
	}
	switch allowed := x.leaf.ExtKeyUsage; {
	case x.leaf.IsCA:
		x.add(true, invalid.Found("the certificate %s is an authority's, not a %s's", c.cert, role))
	case len(allowed) > 0 && !slices.Contains(allowed, usage) && !slices.Contains(allowed, x509.ExtKeyUsageAny):
		x.add(false, invalid.Found("the certificate %s is not issued for a TLS %s", c.cert, role))
	case c.name != "" && x.leaf.VerifyHostname(c.name) != nil && x.leaf.Subject.CommonName != c.name:
		x.add(false, invalid.Found("the certificate %s is not issued for %s", c.cert, c.name))
	}
}

// pairing compares the key with the certificate. One that is encrypted, or of a kind that Go lacks, is only read.
func (x *examiner) pairing(ctx context.Context, c credentials) {
	blocks, read := x.blocks(ctx, c.key, c.optional)
	i := slices.IndexFunc(blocks, func(b *pem.Block) bool { return bytes.HasSuffix([]byte(b.Type), []byte("PRIVATE KEY")) })
	if i < 0 {
		if read {
			x.add(true, invalid.Found("%s holds no private key in PEM form", c.key))
		}
		return
	}
	public, canCompare := x.leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	if key := parseKey(blocks[i].Bytes); key != nil && canCompare && !public.Equal(key.Public()) {
		x.add(true, invalid.Found("the key %s does not belong to the certificate %s", c.key, c.cert))
	}
}

func parseKey(der []byte) crypto.Signer {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key
	}
	key, _ := x509.ParsePKCS8PrivateKey(der)
	signer, _ := key.(crypto.Signer)
	return signer
}

func (x *examiner) revocation(ctx context.Context, c credentials) {
	if c.revoked == "" {
		return
	}
	blocks, _ := x.blocks(ctx, c.revoked, true)
	isLeaf := func(e x509.RevocationListEntry) bool { return e.SerialNumber.Cmp(x.leaf.SerialNumber) == 0 }
	for _, block := range blocks {
		list, err := x509.ParseRevocationList(block.Bytes)
		if err == nil && bytes.Equal(list.RawIssuer, x.leaf.RawIssuer) && slices.ContainsFunc(list.RevokedCertificateEntries, isLeaf) {
			x.add(false, invalid.Found("the certificate %s is revoked in %s", c.cert, c.revoked))
		}
	}
}

// mayHaveSigned gives the benefit of the doubt to an algorithm that Go lacks, such as Ed448.
func mayHaveSigned(issuer, c *x509.Certificate) bool {
	err := issuer.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature)
	return err == nil || errors.Is(err, x509.ErrUnsupportedAlgorithm)
}

// issuersOf follows the signatures from a certificate, and returns the trusted ones on the way. Of two that would do,
// it takes the later. x509's Verify would stop at a date, and refuses SHA-1, which GnuTLS may allow.
func issuersOf(c *x509.Certificate, trusted, intermediates []*x509.Certificate) (found []*x509.Certificate) {
	rest := slices.SortedStableFunc(slices.Values(slices.Concat(trusted, intermediates)), func(a, b *x509.Certificate) int {
		return cmp.Compare(b.NotAfter.Unix(), a.NotAfter.Unix())
	})
	for {
		i := slices.IndexFunc(rest, func(issuer *x509.Certificate) bool {
			return bytes.Equal(c.RawIssuer, issuer.RawSubject) && mayHaveSigned(issuer, c)
		})
		if i < 0 {
			return found
		}
		if c = rest[i]; slices.Contains(trusted, c) {
			found = append(found, c)
		}
		// All copies go, so that the expired one of a renewed authority is not taken for its issuer.
		rest = slices.DeleteFunc(rest, func(other *x509.Certificate) bool {
			return bytes.Equal(other.RawSubjectPublicKeyInfo, c.RawSubjectPublicKeyInfo)
		})
	}
}
