package startup

import (
	"strings"
	"testing"
)

func FuzzAMistakeHasALineAndNeverQuotesAValue(f *testing.F) {
	f.Add("a = 1; b = 'x'\r\n# c\nd = [\n\"e\", 2,\n]\nf = \"\"\"g\n\"\"\"\n")
	f.Fuzz(func(t *testing.T, before string) {
		text := before + "\nvnc_password = s3-cret\n"
		if _, mistake := parse(text); mistake == nil || mistake.line > strings.Count(text, "\n") || strings.Contains(mistake.what, "s3-cret") {
			t.Errorf("got %+v", mistake)
		}
	})
}
