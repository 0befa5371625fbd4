package translation

import (
	"regexp/syntax"
	"strings"
)

// example makes up a short name that a regexp is likely to match. A miss does no
// harm, as only real matches are reported.
func example(tree *syntax.Regexp) string {
	var name strings.Builder
	writeExample(&name, tree)
	return name.String()
}

func writeExample(name *strings.Builder, re *syntax.Regexp) {
	switch re.Op {
	case syntax.OpLiteral:
		if re.Flags&syntax.FoldCase != 0 {
			name.WriteString(strings.ToLower(string(re.Rune)))
		} else {
			name.WriteString(string(re.Rune))
		}
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		name.WriteByte('a')
	case syntax.OpCharClass:
		name.WriteRune(memberOf(re.Rune))
	case syntax.OpRepeat:
		for range re.Min {
			writeExample(name, re.Sub[0])
		}
	case syntax.OpCapture, syntax.OpStar, syntax.OpPlus, syntax.OpAlternate:
		writeExample(name, re.Sub[0])
	case syntax.OpConcat:
		for _, part := range re.Sub {
			writeExample(name, part)
		}
	default: // the rest can match nothing
	}
}

// memberOf picks from a class, given as pairs of bounds, a character that suits a name.
func memberOf(ranges []rune) rune {
	for _, c := range "a1-._/" {
		for i := 0; i < len(ranges); i += 2 {
			if ranges[i] <= c && c <= ranges[i+1] {
				return c
			}
		}
	}
	if len(ranges) == 0 {
		return 'a'
	}
	return ranges[0]
}
