package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"virtlet-agent/agent/fleet"
	"virtlet-agent/internal/check"
	"virtlet-agent/internal/config"
	"virtlet-agent/internal/kube"
)

// clusterFlags are the flags of the commands that a person runs against a cluster.
type clusterFlags struct{ kubeconfig, context string }

func (f *clusterFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "",
		"kubeconfig `file` (default: KUBECONFIG, else ~/.kube/config, else the pod's service account)")
	flags.StringVar(&f.context, "context", "", "`name` of the kubeconfig's context (default: its current one)")
}

func (f *clusterFlags) connect() (*kube.Client, error) {
	return kube.ConnectAsUser(f.kubeconfig, f.context)
}

func nodesCommand() *cobra.Command {
	var cluster clusterFlags
	var output, selector string
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "Show every node's VM readiness, faults and heartbeat age",
		Long: fmt.Sprintf(`Show every node's VM readiness, faults and heartbeat age.

VM-READY is the condition VMHostReady: True, False or Unknown. It is Stale if the
agent has been silent for %.0f minutes or virtlet-controller has found it silent,
NotReady in place of True if the Node itself is not Ready, and NoAgent if no agent
has reported. GATE appears while virtlet-controller closes a node, or cannot.`, fleet.StaleAfter.Minutes()),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if config.Format(output) != config.Text && config.Format(output) != config.JSON {
				return errors.New("the formats of nodes are text and json")
			}
			api, err := cluster.connect()
			if err != nil {
				return err
			}
			statuses, now := []fleet.Status{}, time.Now()
			for node, err := range api.Nodes(cmd.Context(), selector) {
				if err != nil {
					return fmt.Errorf("list the nodes: %w", err)
				}
				statuses = append(statuses, fleet.StatusOf(node, now))
			}
			if config.Format(output) == config.Text {
				return writeNodes(cmd.OutOrStdout(), statuses, now)
			}
			return writeJSON(cmd.OutOrStdout(), struct {
				Nodes []fleet.Status `json:"nodes"`
			}{statuses})
		},
	}
	cluster.add(cmd.Flags())
	cmd.Flags().StringVarP(&output, "output", "o", string(config.Text), "`format`: text or json")
	cmd.Flags().StringVarP(&selector, "selector", "l", "", "only the nodes with these `labels`, such as extraRuntime=virtlet")
	return cmd
}

// sharedMessages groups the messages that differ only in numbers, such as a PID.
type sharedMessages map[string]*sharedMessage

type sharedMessage struct {
	nodes  []string
	text   string // the first node's
	varies bool
}

// wholeNumber does not match the digits in a name such as eth0.
var wholeNumber = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\b\d+\b`) })

func (all sharedMessages) add(node, text string) {
	key := wholeNumber().ReplaceAllString(text, "0")
	if all[key] == nil {
		all[key] = &sharedMessage{text: text}
	}
	m := all[key]
	m.nodes, m.varies = append(m.nodes, node), m.varies || text != m.text
}

func (m *sharedMessage) heading() string {
	if m.varies {
		return fmt.Sprintf("%s (the numbers are those of %s)", check.List(m.nodes), m.nodes[0])
	}
	return check.List(m.nodes)
}

// writeNodes follows the table with each fault's message, once for all the nodes that share it.
func writeNodes(w io.Writer, statuses []fleet.Status, now time.Time) error {
	age := func(t metav1.Time) string {
		if t.IsZero() {
			return "-"
		}
		return duration.HumanDuration(max(0, now.Sub(t.Time)))
	}
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	gateSummary := fleet.GateSummary(statuses)
	gateCell := func(text string) string {
		if len(gateSummary) == 0 {
			return ""
		}
		return check.Printable(text) + "\t"
	}
	_, _ = fmt.Fprintf(table, "NODE\tVM-READY\tFOR\tHEARTBEAT\t%sFAULTS\n", gateCell("GATE"))
	tally, messages := map[fleet.Readiness]int{}, sharedMessages{}
	for _, s := range statuses {
		tally[s.Ready]++
		var faults []string
		for _, c := range s.Problems {
			if c.Status != s.Problems[0].Status {
				break // beside a fault, what is unknown mostly follows from it
			}
			mark := ""
			if c.Status == metav1.ConditionUnknown {
				mark = "?"
			}
			faults = append(faults, fmt.Sprintf("%s%s (%s)", c.Type, mark, c.Reason))
			messages.add(s.Name, c.Message)
		}
		if s.Tainted {
			faults = append(faults, "tainted")
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s%s\n", check.Printable(s.Name), check.Printable(string(s.Ready)),
			age(s.Since), age(s.Heartbeat), gateCell(s.GateText()), check.Printable(cmp.Or(strings.Join(faults, ", "), "-")))
	}
	_ = table.Flush() // a strings.Builder takes everything

	for _, key := range slices.Sorted(maps.Keys(messages)) {
		m := messages[key]
		fmt.Fprintf(&out, "\n%s\n  %s\n", check.Printable(m.heading()), styleOf(w).wrap(check.Printable(m.text), 2))
	}
	var counts []string
	for _, ready := range slices.Sorted(maps.Keys(tally)) {
		counts = append(counts, fmt.Sprintf("%d %s", tally[ready], check.Printable(string(ready))))
	}
	fmt.Fprintf(&out, "\nVM-ready: %s\n", cmp.Or(strings.Join(counts, ", "), "there are no such nodes"))
	for _, line := range gateSummary {
		fmt.Fprintln(&out, check.Printable(line))
	}
	_, err := io.WriteString(w, out.String())
	return err
}
