package check

import "slices"

// ByReason returns one result for each reason among the findings, the worst first.
func (r Result) ByReason() []Result {
	findings := r.Findings()
	if len(findings) > 0 && findings[0].Reason != r.Reason {
		return []Result{r} // the outcome of a repair, such as RepairUndone, has replaced the reason
	}
	var results []Result
	for _, first := range findings {
		same := func(other Result) bool { return other.Reason == first.Reason }
		if !slices.ContainsFunc(results, same) {
			others := func(other Result) bool { return !same(other) }
			results = append(results, Merge(Skip(""), slices.DeleteFunc(slices.Clone(findings), others)...))
		}
	}
	return results
}
