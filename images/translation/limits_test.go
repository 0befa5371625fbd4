package translation

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// numbered has a rule for each number from first on, which replaces the # in the regexp and the URL.
func numbered(first, count int, regexp, url string) string {
	var text strings.Builder
	text.WriteString("translations:\n")
	for i := range count {
		text.WriteString(strings.ReplaceAll("- regexp: '"+regexp+"'\n  url: "+url+"\n", "#", fmt.Sprint(first+i)))
	}
	return text.String()
}

const repeating = `^t#/([a-z0-9.-]{1,253}):([\w.-]{1,128})$`

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestRegexpsWithLongRepeatsTakeLittleMemory(t *testing.T) {
	before := liveHeap()
	s := load(numbered(0, 1000, repeating, "h.test/$1/$2"), sample)
	wantSound(t, s)
	if held := liveHeap() - before; held > 4<<20 {
		t.Errorf("1,000 rules hold %d bytes", held)
	}
	wantURL(t, s, "t999/A:b", "https://t999/A:b")
	wantURL(t, s, "t999/a..:b", "https://h.test/a../b")
}

func TestComparingDocumentsIsLinearInTheirRules(t *testing.T) {
	for _, regexp := range []string{repeating, `^images/(\w+)/(\w+)-#$`} {
		steps := func(count int) int {
			// Half of the rules are in both documents.
			c := newComparison(load(numbered(1000, count, regexp, "a.test"), numbered(1000+count/2, count, regexp, "b.test")))
			if c.findContested(t.Context()) != nil || c.matchContested(t.Context()) != nil || len(c.problems()) != count/2 {
				t.Fatalf("%d rules like %s give %d problems", count, regexp, len(c.problems()))
			}
			return c.steps
		}
		if few, many := steps(100), steps(800); many > 9*few {
			t.Errorf("%s: 100 rules take %d steps, and 800 take %d", regexp, few, many)
		}
	}
}

func TestInputPastALimitIsNamedAndLeftOut(t *testing.T) {
	aliases := "x-a: &a " + strings.Repeat("u", 100<<10) + "\ntranslations: [" + strings.Repeat("{url: *a},", 5000) + "]"
	for text, document := range map[string]string{
		"aliases expanded":       aliases,
		"punctuation marks":      "x-a: [" + strings.Repeat("a,", punctuationLimit) + "]",
		"20000 rules":            "translations: [" + strings.Repeat("{},", rulesLimit+1) + "]",
		"more than 4096 bytes":   numbered(0, 1, strings.Repeat("a", regexpLimit+1), "h"),
		"regexp of rule 1 has":   numbered(0, 1, strings.Repeat("a{1000}", 50), "h"),
		"than 20000000 elements": numbered(0, 1200, "#"+strings.Repeat("a{0,1000}", 9), "h"),
	} {
		s := load(document, sample)
		wantProblem(t, s, NotChecked, text)
		wantURL(t, s, "ubuntu/18.04", "https://example.test/bionic.img")
	}
}

func TestAComparisonPastItsBudgetSaysSo(t *testing.T) {
	s := load(numbered(0, 20, `(?i)^t#/(a?){900}b{200}$`, "a.test"), numbered(20, 200, `(?i)^t#/(a?){900}b{200}$`, "b.test"))
	wantProblem(t, s, NotChecked, "not fully compared")
}

func TestTheIndexFindsWhatTryingEveryRuleWould(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "b", "ab", "/", "^", "$", ".", "(a|b)", "a*", "b+", "(ab){0,2}", "(?i)A", "|"})
	rapid.Check(t, func(t *rapid.T) {
		var documents []string
		for i := range 3 {
			text := "prefix: " + rapid.SampledFrom([]string{"''", "a", "b"}).Draw(t, "prefix") + "\ntranslations:\n"
			for range 3 {
				text += fmt.Sprintf("- {%s: '%s', url: h%d}\n", rapid.SampledFrom([]string{"name", "regexp"}).Draw(t, "key"),
					strings.Join(rapid.SliceOfN(pieces, 1, 4).Draw(t, "pieces"), ""), i)
			}
			documents = append(documents, text)
		}
		s := load(documents...)
		c := newComparison(s)
		must(0, c.findContested(t.Context()))
		must(0, c.matchContested(t.Context()))
		for _, tried := range c.names {
			claims := 0
			for _, d := range s.documents {
				name, applies := strings.CutPrefix(tried.name, d.namePrefix())
				if applies && slices.ContainsFunc(d.Rules, func(r rule) bool {
					return r.Name != "" && r.Name == name || r.Regexp != "" && regexp.MustCompile(r.Regexp).MatchString(name)
				}) {
					claims++
				}
			}
			if all := s.matches(tried.name); len(all) != claims || claims > 1 && !slices.Equal(all, tried.matches) {
				t.Fatalf("%d documents claim %q; got %v and %v", claims, tried.name, all, tried.matches)
			}
		}
	})
}
