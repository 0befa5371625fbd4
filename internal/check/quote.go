package check

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Quote makes a name or a path one word of a command in a remedy.
func Quote(word string) string {
	quoted, _ := syntax.Quote(strings.ReplaceAll(word, "\x00", ""), syntax.LangBash) // only NUL has no quoted form
	return quoted
}
