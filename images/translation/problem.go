package translation

import (
	"fmt"
	"strings"

	"virtlet-agent/internal/check"
)

// A Kind is a class of mistakes with one remedy.
type Kind int

// The kinds, from the most severe down.
const (
	Skipped      Kind = iota // Virtlet uses nothing of a document
	Ambiguous                // documents disagree about a name
	BadRule                  // a rule never applies, or gives no usable URL
	BadTransport             // a transport is missing, or does not work as written
	Ignored                  // Virtlet skips a part of a document
	NotChecked               // the input is past one of the agent's limits
)

// A Problem is one mistake. Its text names the document and the place in it.
type Problem struct {
	Kind Kind
	Text string
}

func (d *document) problem(kind Kind, place, format string, args ...any) Problem {
	where := d.source
	if place != "" {
		where += ", " + place
	}
	return Problem{kind, where + ": " + fmt.Sprintf(format, args...)}
}

// ruleLabel counts from 1, as people do.
func (d *document) ruleLabel(i int) string {
	switch r := d.Rules[i]; {
	case r.Name != "":
		return fmt.Sprintf("rule %d (name %s)", i+1, check.Shorten(mask(r.Name), nameLimit))
	case r.Regexp != "":
		return fmt.Sprintf("rule %d (regexp %s)", i+1, check.Shorten(maskPattern(r.Regexp), nameLimit))
	}
	return fmt.Sprintf("rule %d", i+1)
}

const hidden = "***"

// mask hides the credentials in what may be a URL: the user info and, as each
// service has its own names for signatures, every value of the query. It works
// on text, because a URL with an unescaped password does not parse.
func mask(url string) string {
	if strings.ContainsAny(strings.TrimSpace(url), "\r\n") || strings.Contains(url, "-----") {
		return hidden // a wrong indentation can put anything here, a key included
	}
	scheme := ""
	if before, after, ok := strings.Cut(url, "://"); ok && !strings.ContainsAny(before, ":/?#@") {
		scheme, url = before+"://", after
	}
	address, query := url, ""
	if at := strings.IndexAny(url, "?#"); at >= 0 {
		address, query = url[:at], url[at:]
	}
	if strings.Contains(query, "@") && strings.ContainsAny(address, ":@") {
		return scheme + hidden // there is no telling where a password ends
	}
	// An @ further along is a part of the path, unless a colon before it may start a password.
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		if authority, _, _ := strings.Cut(address, "/"); strings.Contains(authority, "@") || strings.Contains(address[:at], ":") {
			address = hidden + address[at:]
		}
	}
	if query == "" {
		return scheme + address
	}
	parameters := strings.Split(query[1:], "&")
	for i, parameter := range parameters {
		// A bare token can end in the = of base64.
		if key, value, _ := strings.Cut(parameter, "="); strings.Trim(value, "=") != "" && !strings.ContainsAny(key, ":@") {
			parameters[i] = key + "=" + hidden
		} else {
			parameters[i] = hidden
		}
	}
	return scheme + address + query[:1] + strings.Join(parameters, "&")
}

// maskPattern is mask for a regexp, in which a question mark is usually no query.
func maskPattern(regexp string) string {
	if strings.Contains(regexp, "://") || strings.Contains(regexp, "-----") || strings.ContainsAny(regexp, "@=") {
		return mask(regexp)
	}
	return regexp
}
