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

  # The next two name the Node. They leave out a cordoned one, and a check that is silenced there.
  - alert: VMHostWarning
    expr: |
      max by (node, check, reason) (
        virtlet_agent_finding{status="warn"}
        unless on (instance) virtlet_agent_node_cordoned == 1
        unless on (instance, check) virtlet_agent_silence_end_timestamp_seconds > time()
      )
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: {{ $labels.check }} warns of {{ $labels.reason }}"
      description: "`virtlet-agent nodes --problems` names what is affected, and `virtlet-agent explain {{ $labels.check }}` gives the remedy."

  # A crash is over at once, and the VM may be started again, so this goes by a counter.
  - alert: VMGuestFault
    expr: |
      max by (node, reason) (
        (
          increase(virtlet_agent_guest_faults_total[15m]) > 0
          unless on (instance) virtlet_agent_node_cordoned == 1
          unless on (instance) virtlet_agent_silence_end_timestamp_seconds{check="guests.state"} > time()
        )
        * on (instance) group_left (node) topk by (instance) (1, virtlet_agent_node_info)
      )
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: {{ $labels.reason }} has hit a VM in the last 15 minutes"
      description: "The Node's Events name the VM. `virtlet-agent why VM`, on that node, gives the cause and the remedy."

# Without a controller there are no such series, and these stay quiet.
- name: virtlet-controller
  rules:
  - alert: VMGateBraked
    expr: max by (gate) (virtlet_controller_nodes{state="braked"}) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "--max-closed holds {{ $value }} nodes open that should be closed by {{ $labels.gate }}"
      description: "Either much of the cloud is broken, or a check is wrong everywhere. `virtlet-agent nodes` shows the faults."

  - alert: VMGateLeftOpen
    expr: max by (gate, state) (virtlet_controller_nodes{state=~"withheld|unmatched"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} nodes cannot be closed by {{ $labels.gate }}: {{ $labels.state }}"
      description: "`virtlet-agent nodes` names them. The Events TaintWithheld and NovaHostUnmatched give the remedy."

  # A failed write is not repeated once it is no longer due, so writes go by their own gauge.
  - alert: VMGateCannotAct
    expr: |
      max by (operation) (virtlet_controller_operation_failing{operation!~"write_.*"}) > 0
      or max(virtlet_controller_failing_writes) > 0
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: "virtlet-controller keeps failing to reach Kubernetes or Nova ({{ or $labels.operation \"a write\" }})"
      description: "Bad nodes may stay open, and good ones closed. The Event GateCannotAct and the controller's log name the cause."

  - alert: VMGateNotDeciding
    expr: time() - max(max_over_time(virtlet_controller_last_plan_timestamp_seconds[6h])) > 120
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: "No replica of virtlet-controller is deciding"
      description: "Every node stays as it is, open or closed. See whether its pods run, and which holds the Lease virtlet-controller."
