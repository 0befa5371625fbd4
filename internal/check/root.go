package check

import (
	"context"
	"os"
	"slices"
)

// SkippedWithoutRoot changes checks so that, for an ordinary user, what only root may see is a skip and not an unknown.
// Such a user's check of a healthy host has always exited with 0.
func SkippedWithoutRoot(checks ...*Check) []*Check {
	if os.Geteuid() == 0 {
		return checks
	}
	for _, c := range checks {
		inspect := c.Inspect
		c.Inspect = func(ctx context.Context) Result {
			r := inspect(ctx)
			if r.Reason != NoPrivilege.Name {
				return r
			}
			seen := slices.DeleteFunc(slices.Clone(r.Findings()), func(f Result) bool { return f.Reason == NoPrivilege.Name })
			return Merge(Skip("only root can look: %s", r.Message), seen...)
		}
	}
	return checks
}
