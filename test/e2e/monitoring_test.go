package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"virtlet-agent/test/lab"
)

const (
	dashboardFile = "deploy/helm/files/dashboard.json"
	monitoringAPI = "/apis/monitoring.coreos.com/v1/namespaces/kube-system/"
)

type monitoringPodMonitor struct {
	Spec struct {
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct{ Port string }
	}
}

// monitoringStart does the Prometheus Operator's work: it gives Prometheus the chart's rules, and the pods that its PodMonitors select.
func monitoringStart(t *testing.T, c *lab.Cluster) *lab.Prometheus {
	var targets []string
	for name, replicas := range map[string]int{"virtlet-agent": 1, "virtlet-controller": 2} {
		monitor := lab.Get[monitoringPodMonitor](c.API, monitoringAPI+"podmonitors/"+name).Spec
		var pods []corev1.Pod
		lab.Eventually(t, "the pods of "+name, func() bool {
			pods = c.Pods("kube-system", metav1.FormatLabelSelector(&monitor.Selector))
			return len(pods) == replicas && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.PodIP == "" })
		})
		for _, pod := range pods {
			for _, port := range pod.Spec.Containers[0].Ports {
				if port.Name == monitor.PodMetricsEndpoints[0].Port {
					targets = append(targets, fmt.Sprintf(`"%s:%d"`, pod.Status.PodIP, port.ContainerPort))
				}
			}
		}
	}
	c.WriteFile("/root/rules.json", string(lab.Get[struct{ Spec json.RawMessage }](c.API, monitoringAPI+"prometheusrules/virtlet-agent").Spec))
	// The pods' annotations often get them scraped a second time, which must double no figure.
	return c.StartPrometheus(fmt.Sprintf(`global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [/root/rules.json]
scrape_configs:
- {job_name: podmonitor, static_configs: [{targets: [%[1]s]}]}
- {job_name: annotations, static_configs: [{targets: [%[1]s]}]}
`, strings.Join(targets, ", ")))
}

// monitoringQueries returns the dashboard's queries by their panel's title, with Grafana's variable filled in.
func monitoringQueries(t *testing.T) (queries map[string][]string, variable string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	if err := json.Unmarshal([]byte(deploySource(t, dashboardFile)), &dashboard); err != nil {
		t.Fatal(err)
	}
	queries = map[string][]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries[panel.Title] = append(queries[panel.Title], target.Expr)
		}
	}
	return queries, regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).ReplaceAllString(dashboard.Templating.List[1].Query, "count by ($2) ($1)")
}

// monitoringTest needs the chart's agent, with the site check "disks", and its controller.
func monitoringTest(t *testing.T, c *lab.Cluster) {
	p := monitoringStart(t, c)
	queries, variable := monitoringQueries(t)
	forNode := func(query, node string) []lab.Sample { return p.Query(strings.ReplaceAll(query, "$node", node)) }
	await := func(query string, present bool) {
		t.Helper()
		p.Await(fmt.Sprintf("the presence of %s to be %v", query, present), func() bool { return len(p.Query(query)) > 0 == present })
	}
	awaitPanel := func(title, value string) {
		t.Helper()
		p.Await(title+" to show "+value, func() bool {
			return slices.ContainsFunc(forNode(queries[title][0], ".+"), func(s lab.Sample) bool { return s.Value == value })
		})
	}
	await("count(up == 1) == 6", true)
	awaitPanel("With a fault", "0")

	c.StartGuest("running")
	await("virtlet_agent_guest_faults_total", true)
	c.Must("kill", "-9", fmt.Sprint(c.StartGuest("crashing").PID))
	const ofNode = `node="` + lab.NodeName + `"`
	const warning = `ALERTS{alertname="VMHostWarning", check="guests.state", reason="GuestCrashed", ` + ofNode + `}`
	const fault = `ALERTS{alertname="VMGuestFault", alertstate="firing", reason="GuestCrashed", ` + ofNode + `}`
	awaitAlerts := func(present bool) {
		t.Helper()
		await(warning, present)
		await(fault, present)
	}
	awaitAlerts(true)
	c.Kubectl("cordon", lab.NodeName)
	awaitAlerts(false)
	c.Kubectl("uncordon", lab.NodeName)
	awaitAlerts(true)
	silence := []string{"virtlet-agent", "silence", "guests.state", "--node-name", lab.NodeName, "--kubeconfig", lab.AdminKubeconfig}
	c.Must(append(silence, "--for=1h")...)
	awaitAlerts(false)

	// Now there is something of each kind to show.
	c.Kubectl("cordon", lab.NodeName)
	c.WriteFile("/run/bad-disk", "")
	for title, value := range map[string]string{
		"Nodes": "1", "With a fault": "1", "With a warning": "1", "Silent agents": "0", "Running VMs": "1", "VMs at risk": "1",
		"Cordoned nodes": "1", "The agent's versions": "1",
	} {
		awaitPanel(title, value)
	}
	for title, all := range queries {
		for _, query := range all {
			p.Await(title+" to have data", func() bool { return len(forNode(query, lab.NodeName)) > 0 })
			if other := forNode(query, "another-node"); strings.Contains(query, "$node") && len(other) > 0 {
				t.Errorf("for a node without an agent, %s shows %v", title, other)
			}
		}
	}
	if nodes := p.Query(variable); len(nodes) != 1 || nodes[0].Labels["node"] != lab.NodeName {
		t.Errorf("the dashboard offers the nodes %v", nodes)
	}
	for _, metric := range regexp.MustCompile(`virtlet_\w+`).FindAllString(deploySource(t, "deploy/alerts/rules.yaml"), -1) {
		await(metric, true)
	}

	c.Kubectl("uncordon", lab.NodeName)
	c.Virsh("destroy running; undefine running; undefine crashing")
}
