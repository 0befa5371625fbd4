package e2e

import (
	"regexp"
	"strings"
	"testing"
)

// manualCommands returns the sh blocks under a heading of a page in docs/, down to the next heading.
// It fails unless there are exactly count, so that a block cannot be added to the manual and go untested.
func manualCommands(t *testing.T, page, heading string, count int) []string {
	t.Helper()
	text := deploySource(t, "docs/"+page)
	start := regexp.MustCompile(`(?m)^#+ ` + regexp.QuoteMeta(heading) + `$`).FindStringIndex(text)
	if start == nil {
		t.Fatalf("%s has no heading %q", page, heading)
	}
	section, _, _ := strings.Cut(text[start[1]:], "\n##")
	var blocks []string
	for _, match := range regexp.MustCompile("(?ms)^ *```sh\n(.*?)^ *```$").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) != count {
		t.Fatalf("%s has %d blocks of commands under %q, and the test runs %d", page, len(blocks), heading, count)
	}
	return blocks
}
