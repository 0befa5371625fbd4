package translation

import (
	"regexp"
	"strings"
	"sync"
)

// runtimePrefix routes an image to Virtlet. The CRI proxy removes it.
const runtimePrefix = "virtlet.cloud/"

// referenceGrammar is what Virtlet takes for an image reference. Today's reference
// library would not do: it also takes IPv6 hosts, and longer names.
var referenceGrammar = sync.OnceValue(func() *regexp.Regexp {
	const (
		label  = `[[:alnum:]](?:[[:alnum:]-]*[[:alnum:]])?`
		host   = label + `(?:\.` + label + `)*(?::\d+)?`
		part   = `[a-z\d]+(?:(?:\.|__?|-+)[a-z\d]+)*`
		tag    = `\w[\w.-]{0,127}`
		digest = `sha256:[a-f\d]{64}|sha384:[a-f\d]{96}|sha512:[a-f\d]{128}`
	)
	return regexp.MustCompile(`^((?:` + host + `/)?` + part + `(?:/` + part + `)*)(?::` + tag + `)?(?:@(?:` + digest + `))?$`)
})

// bareName removes what Virtlet does not match against. Only a valid image
// reference loses its tag and digest.
func bareName(image string) string {
	image = strings.TrimPrefix(image, runtimePrefix)
	if !strings.ContainsAny(image, ":@") {
		return image
	}
	if parts := referenceGrammar().FindStringSubmatch(image); parts != nil && len(parts[1]) <= nameLimit {
		return parts[1]
	}
	return image
}
