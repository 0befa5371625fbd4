// Package redact takes secrets and guests' data out of what goes into a bundle.
//
// It goes by lists of what may be shown: kinds of log lines, and names of settings, attributes and options. Only the
// prose of an error has no such structure. There it also hides what looks like a secret, or is known to be one.
package redact

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Mark stands for a value that is not shown.
const Mark = "[hidden]"

// shortestKnown keeps a password such as "qemu" from wiping that word out of the logs, which would also reveal it.
const shortestKnown = 6

type set map[string]bool

func setOf(lists ...string) set {
	s := set{}
	for name := range strings.FieldsSeq(strings.Join(lists, " ")) {
		s[name] = true
	}
	return s
}

// A rewrite applies to the text that holds one of its hints, which spares most lines most patterns.
type rewrite struct {
	hints       []string
	pattern     *regexp.Regexp
	replacement string
}

// A Filter is safe for concurrent use.
type Filter struct {
	attributes, texts, keys, confKeys, options set

	rewrites                       []rewrite
	pair, echo, plain, secretNamed *regexp.Regexp
	libvirtLine, qemuLine          *regexp.Regexp

	mu    sync.RWMutex
	known []string // the longest first, since one may be part of another
}

// New compiles the patterns, which no other command should pay for as it starts.
func New() *Filter {
	const secretWords = `passw|passphrase|pwd|secret|token|credential|cookie|authorization|signature`
	r := func(hints, pattern, replacement string) rewrite {
		return rewrite{strings.Split(hints, "|"), regexp.MustCompile(pattern), replacement}
	}
	return &Filter{
		attributes: setOf(xmlAttributes), texts: setOf(xmlTexts), keys: setOf(optionKeys, messageKeys),
		confKeys: setOf(confKeys), options: setOf(qemuOptions),
		rewrites: []rewrite{
			r("-----begin", `(?s)-----BEGIN.*`, Mark),
			r("child process (", `(Child process \()(?:\w+=\S* )*(\S+) .*(\) unexpected )`, "$1$2 "+Mark+"$3"),
			r("://", `(://)\S*@`, "$1"+Mark+"@"),
			r("?", `(/[^\s?'"]*\?)[^\s'"]+`, "$1"+Mark),
			r("@", `[\w.-]+[:%][^\s/@'"]+@`, Mark+"@"),
			r("=", `[A-Za-z0-9+/]{22,}==?($|[^\w/="']|["']($|[^\w/]))`, Mark+"$1"),
			r("eyj|gaaaaa", `\b(?:eyJ|gAAAAA)[\w.=-]{16,}`, Mark),
			r("bearer |basic ", `\b((?i:bearer)|Basic) \S{8,}`, "$1 "+Mark),
			// A value without quotes has no known end.
			r(secretWords, `(?i)((?:`+secretWords+`)\w*(?: ?=|:) ?)[^\s"'].*`, "$1"+Mark),
			r(" --", `(?i)( --[\w-]*(?:`+secretWords+`|key|value)[\w-]* ).*`, "$1"+Mark),
		},
		pair: regexp.MustCompile(`([\w.-]+)(\\*" ?: ?|=| = )` +
			`(\\+".*?(?:\\+"|$)|"(?:[^"\\]|\\.)*"?|'[^']*'?|\["[^\]]*\]?|(?:[^\s,{\[}]|,,)(?:[^\s,}]|,,)*)`),
		echo:        regexp.MustCompile(`: (--?[a-z][\w-]*) `),
		plain:       regexp.MustCompile(`^(?:[-+]?[\d.]{1,16}[kKmMgG]?|0x[\da-fA-F]{1,16}|on|off|yes|no|true|false|null|none|auto|)$`),
		secretNamed: regexp.MustCompile(`(?i)` + secretWords + `|^(?:key|pass|pin|data|string|value|query|iv|entry)$`),
		libvirtLine: regexp.MustCompile(`^\d{4}-\d\d-\d\d [\d:.]+\+0000: `),
		qemuLine: regexp.MustCompile(`^(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?(?:/\S+/)?(?:qemu-system-\w+|qemu-kvm|qemu|kvm): |` +
			`^(?:libvirt: .*error : |KVM internal error|KVM: entry failed|error: kvm run failed|char device redirected to )`),
	}
}

// Learn makes the filter hide a secret wherever it appears from now on.
func (f *Filter) Learn(secret string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(secret) >= shortestKnown && !slices.Contains(f.known, secret) {
		f.known = append(f.known, secret)
		slices.SortFunc(f.known, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	}
}

// Line filters one line of prose.
func (f *Filter) Line(line string) string {
	f.mu.RLock()
	for _, secret := range f.known {
		line = strings.ReplaceAll(line, secret, Mark)
	}
	f.mu.RUnlock()
	return f.value(f.withoutEcho(line))
}

// withoutEcho cuts the line where QEMU repeats an option that holds a guest's data, such as -fw_cfg.
func (f *Filter) withoutEcho(line string) string {
	if !strings.Contains(line, ": -") || !strings.Contains(line, "qemu") && !strings.Contains(line, "kvm: ") {
		return line
	}
	for _, m := range f.echo.FindAllStringSubmatchIndex(line, -1) {
		if !f.options[line[m[2]:m[3]]] {
			return line[:m[1]] + Mark
		}
	}
	return line
}

// value filters text that may be shown. Even a path can hold a secret, as in rbd:pool/image:key=...
func (f *Filter) value(text string) string {
	lower := strings.ToLower(text)
	for _, r := range f.rewrites {
		if slices.ContainsFunc(r.hints, func(hint string) bool { return strings.Contains(lower, hint) }) {
			text = r.pattern.ReplaceAllString(text, r.replacement)
		}
	}
	return f.pairs(text)
}

// pairs filters each name=value and "name":value.
func (f *Filter) pairs(text string) string {
	if !strings.ContainsAny(text, `="`) {
		return text
	}
	var out strings.Builder
	done := 0
	for _, m := range f.pair.FindAllStringSubmatchIndex(text, -1) {
		name, quoted := text[m[2]:m[3]], text[m[6]:m[7]]
		value := strings.TrimRight(strings.TrimLeft(quoted, `\"'`), "\\\"'`);:.")
		before, after, _ := strings.Cut(quoted, value)
		out.WriteString(text[done:m[6]] + before + f.under(f.keys, name, value, f.pairs) + after)
		done = m[7]
	}
	return out.String() + text[done:]
}

// under returns what is shown of a value that has a name.
func (f *Filter) under(allowed set, name, value string, filter func(string) string) string {
	switch {
	case allowed[name]:
		return filter(value)
	case value == "", f.plain.MatchString(value) && !f.secretNamed.MatchString(name):
		return value
	}
	return Mark
}

// Lines filters text whose lines are all of a kind that may be shown.
func (f *Filter) Lines(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(f.Line(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return out.String()
}

// Mounts filters a mount table in the form of /proc/PID/mountinfo.
func (f *Filter) Mounts(table string) string {
	var out strings.Builder
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		for i, field := range fields {
			fields[i] = f.list(field)
		}
		out.WriteString(strings.Join(fields, " ") + "\n")
	}
	return out.String()
}

// list filters options that commas separate, each of which may hold blanks. A doubled comma is part of a value.
func (f *Filter) list(options string) string {
	const comma = "\x00"
	items := strings.Split(strings.ReplaceAll(options, ",,", comma), ",")
	for i, item := range items {
		item = strings.ReplaceAll(item, comma, ",,")
		if name, value, named := strings.Cut(item, "="); named && !strings.ContainsAny(name, "/:@") {
			items[i] = name + "=" + f.under(f.keys, name, value, f.value)
		} else {
			items[i] = f.value(item)
		}
	}
	return strings.Join(items, ",")
}

// An excerpt is the lines of a log that are shown, with a count in place of each run of others.
type excerpt struct {
	text    strings.Builder
	omitted int
}

func (e *excerpt) show(line string) {
	e.flush()
	e.text.WriteString(line + "\n")
}

func (e *excerpt) flush() {
	if e.omitted > 0 {
		fmt.Fprintf(&e.text, "[lines left out: %d]\n", e.omitted)
		e.omitted = 0
	}
}

func (e *excerpt) String() string {
	e.flush()
	return e.text.String()
}
