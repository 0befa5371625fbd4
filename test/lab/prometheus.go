package lab

import (
	"encoding/json"
	"net/http"
	"net/url"
)

const (
	prometheusProgram = "/opt/prometheus/prometheus"
	prometheusAddress = NodeIP + ":9090"
)

// WithPrometheus lets a node start Prometheus.
func WithPrometheus(t T) Option {
	t.Helper()
	bind := toolBind(t, "Prometheus", prometheusProgram)
	return func(o *nodeOptions) { o.Binds = append(o.Binds, bind) }
}

// Prometheus is a real server in a lab.
type Prometheus struct {
	*Proc
	node *Node
}

// StartPrometheus starts the server with this configuration, and returns once it answers.
func (n *Node) StartPrometheus(config string) *Prometheus {
	n.t.Helper()
	dir := n.Must("mktemp", "-d")
	n.WriteFile(dir+"/config.yaml", config)
	p := &Prometheus{node: n}
	p.Proc = n.Start(prometheusProgram, "--config.file="+dir+"/config.yaml", "--storage.tsdb.path="+dir, "--web.listen-address="+prometheusAddress)
	p.AwaitOutput("Server is ready")
	return p
}

// A Sample is one series of a query's result.
type Sample struct {
	Labels map[string]string
	Value  string
}

// Query evaluates an expression now. It fails the test if Prometheus refuses it.
func (p *Prometheus) Query(expression string) (samples []Sample) {
	t := p.node.t
	t.Helper()
	status, body := p.node.Get("http://" + prometheusAddress + "/api/v1/query?query=" + url.QueryEscape(expression))
	if status != http.StatusOK {
		t.Fatalf("%s: %d %s", expression, status, body)
	}
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage // the time, and the value as a string
			}
		}
	}
	must(t, json.Unmarshal([]byte(body), &answer))
	for _, series := range answer.Data.Result {
		s := Sample{Labels: series.Metric}
		must(t, json.Unmarshal(series.Value[1], &s.Value))
		samples = append(samples, s)
	}
	return samples
}
