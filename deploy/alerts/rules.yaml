# Prometheus rules. They go by the label "instance", which stays the same when the agent's pod is replaced.
groups:
- name: virtlet-agent
  rules:
  - alert: VMHostFault
    expr: max by (instance, check) (virtlet_agent_check_status{status="fail"}) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "VMs cannot run on {{ $labels.instance }}: {{ $labels.check }} fails"
      description: "`virtlet-agent nodes`, or `virtlet-agent check` on the host, names the cause and the remedy."

  - alert: VMHostNotInspected
    expr: max by (instance, check) (virtlet_agent_check_status{status="unknown"}) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The agent on {{ $labels.instance }} cannot tell whether {{ $labels.check }} passes"
      description: "If the check can fail, the Node keeps its last label meanwhile. The agent's log says what is in the way."

  # A Node's conditions outlive their reporter, so without this a dead agent looks like a healthy node.
  - alert: VMHostAgentSilent
    expr: |
      time() - max by (instance) (max_over_time(virtlet_agent_last_pass_timestamp_seconds[6h])) > 300
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: "The agent on {{ $labels.instance }} is stuck or gone"
      description: "No pass has been seen for five minutes, so the Node's conditions and label may be out of date."

  - alert: VMHostAgentCannotPublish
    expr: sum by (instance) (increase(virtlet_agent_api_errors_total[10m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The agent on {{ $labels.instance }} keeps failing to reach the Kubernetes API"
      description: "The Node's conditions may be out of date. The agent's log names any missing permission."
