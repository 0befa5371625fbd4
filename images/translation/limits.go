package translation

import (
	"fmt"

	"go.yaml.in/yaml/v2"
)

// The limits keep the agent inside its pod's 128 MiB, and its work in proportion to the input.
const (
	fileLimit      = 1 << 20 // a whole ConfigMap holds no more
	directoryLimit = 4 << 20
	documentsLimit = 10_000
	rulesLimit     = 20_000

	// punctuationLimit bounds the YAML parser's tree: each mark adds at most two nodes.
	punctuationLimit = 100_000
	// expandedLimit bounds a document once its aliases are written out.
	expandedLimit = 2 << 20

	regexpLimit   = 4096 // bytes of one regexp
	templateLimit = 8192 // bytes of its URL
	// A regexp's size is about the number of instructions that it compiles to: x{1,100} has 200.
	regexpSizeLimit = 20_000
	totalSizeLimit  = 20_000_000

	// nameLimit is the longest name that an image can have.
	nameLimit = 255
	// problemsLimit is how many problems of one sort are listed.
	problemsLimit = 1000
)

var errTooManyRules = fmt.Errorf("the documents have more than %d rules", rulesLimit)

func notChecked(source string, err error) Problem {
	return Problem{NotChecked, fmt.Sprintf("the agent leaves out %s: %v", source, err)}
}

// checkYAMLSize refuses a document that would take too much memory to decode.
func checkYAMLSize(data []byte) error {
	marks := 0
	for _, b := range data {
		switch b {
		case ',', ':', '-', '?', '[', '{':
			marks++
		}
	}
	if marks > punctuationLimit {
		return fmt.Errorf("it has more than %d YAML punctuation marks", punctuationLimit)
	}
	var tree any
	_ = yaml.Unmarshal(data, &tree) // the caller's own decoding explains the error
	if expandedSize(tree) > expandedLimit {
		return fmt.Errorf("with its aliases expanded, it is larger than %d bytes", expandedLimit)
	}
	return nil
}

func expandedSize(value any) int {
	size := 4
	switch value := value.(type) {
	case string:
		size += len(value)
	case []any:
		for _, item := range value {
			size += expandedSize(item)
		}
	case map[any]any:
		for key, item := range value {
			size += expandedSize(key) + expandedSize(item)
		}
	}
	return size
}
