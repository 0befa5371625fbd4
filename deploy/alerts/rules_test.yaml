# promtool test rules rules_test.yaml
rule_files: [rules.yaml]
tests:
- name: a lasting fault alerts, and a passing one does not
  interval: 1m
  input_series:
  - {series: 'virtlet_agent_check_status{instance="a", check="kvm.device", status="fail"}', values: 0 1x10}
  - {series: 'virtlet_agent_check_status{instance="b", check="kvm.device", status="fail"}', values: 0 0 0 1 1 0x6}
  - {series: 'virtlet_agent_check_status{instance="b", check="logs.size", status="warn"}', values: 1x11}
  - {series: 'virtlet_agent_check_status{instance="c", check="disk.space", status="unknown"}', values: 1x11}
  promql_expr_test:
  - expr: ALERTS{alertstate="firing"}
    eval_time: 4m
    exp_samples:
    - {labels: 'ALERTS{alertname="VMHostFault", alertstate="firing", severity="critical", instance="a", check="kvm.device"}', value: 1}
  - expr: count by (instance) (ALERTS{alertstate="firing", alertname="VMHostNotInspected"})
    eval_time: 11m
    exp_samples:
    - {labels: '{instance="c"}', value: 1}

- name: a stuck agent and a vanished one alert, and a replaced pod does not
  interval: 1m
  input_series:
  - {series: 'virtlet_agent_last_pass_timestamp_seconds{instance="stuck"}', values: 60x30}
  - {series: 'virtlet_agent_last_pass_timestamp_seconds{instance="gone"}', values: 0+60x5 stale}
  - {series: 'virtlet_agent_last_pass_timestamp_seconds{instance="replaced", pod="old"}', values: 0+60x5 stale}
  - {series: 'virtlet_agent_last_pass_timestamp_seconds{instance="replaced", pod="new"}', values: _x7 420+60x23}
  promql_expr_test:
  - expr: count by (instance) (ALERTS{alertstate="firing", alertname="VMHostAgentSilent"})
    eval_time: 30m
    exp_samples:
    - {labels: '{instance="stuck"}', value: 1}
    - {labels: '{instance="gone"}', value: 1}

- name: errors that go on alert, and a restart of the API server does not
  interval: 1m
  input_series:
  - {series: 'virtlet_agent_api_errors_total{instance="refused"}', values: 0+1x30}
  - {series: 'virtlet_agent_api_errors_total{instance="restart"}', values: 0 0 4x28}
  promql_expr_test:
  - expr: count by (instance) (max_over_time(ALERTS{alertstate="firing", alertname="VMHostAgentCannotPublish"}[30m]))
    eval_time: 30m
    exp_samples:
    - {labels: '{instance="refused"}', value: 1}

- name: a lasting warning alerts by node and reason, unless its node is cordoned or its check silenced
  interval: 1m
  input_series:
  - {series: 'virtlet_agent_finding{instance="a", node="plain", check="disk.space", status="warn", reason="DiskLow"}', values: 1x30}
  - {series: 'virtlet_agent_finding{instance="a", node="plain", check="logs.size", status="warn", reason="Passing"}', values: _x5 1x5 stale}
  - {series: 'virtlet_agent_finding{instance="a", node="plain", check="kvm.device", status="fail", reason="NoKVM"}', values: 1x30}
  - {series: 'virtlet_agent_finding{instance="b", node="cordoned", check="disk.space", status="warn", reason="DiskLow"}', values: 1x30}
  - {series: 'virtlet_agent_node_cordoned{instance="b", node="cordoned"}', values: 1x15 0x14}
  - {series: 'virtlet_agent_finding{instance="c", node="silenced", check="disk.space", status="warn", reason="DiskLow"}', values: 1x30}
  - {series: 'virtlet_agent_finding{instance="c", node="silenced", check="net.vhost", status="warn", reason="Other"}', values: 1x30}
  - {series: 'virtlet_agent_node_cordoned{instance="c", node="silenced"}', values: 0x30}
  - {series: 'virtlet_agent_silence_end_timestamp_seconds{instance="c", node="silenced", check="disk.space"}', values: 960x30}
  promql_expr_test:
  - expr: count by (node, check, reason) (max_over_time(ALERTS{alertstate="firing", alertname="VMHostWarning"}[1h]))
    eval_time: 20m
    exp_samples:
    - {labels: '{node="plain", check="disk.space", reason="DiskLow"}', value: 1}
    - {labels: '{node="silenced", check="net.vhost", reason="Other"}', value: 1}
  - expr: count by (node) (ALERTS{alertstate="firing", alertname="VMHostWarning", check="disk.space"})
    eval_time: 30m
    exp_samples:
    - {labels: '{node="plain"}', value: 1}
    - {labels: '{node="cordoned"}', value: 1}
    - {labels: '{node="silenced"}', value: 1}

- name: a guest's fault alerts for a while, unless its node is cordoned or the check silenced, and a restart of the agent does not
  interval: 1m
  input_series:
  - {series: 'virtlet_agent_guest_faults_total{instance="a", reason="GuestCrashed"}', values: 0x20 1x20}
  - {series: 'virtlet_agent_guest_faults_total{instance="a", reason="GuestPanicked"}', values: 3x20 0x20}
  - {series: 'virtlet_agent_node_info{instance="a", node="plain", job="annotations"}', values: 1x41}
  - {series: 'virtlet_agent_node_info{instance="a", node="plain", job="podmonitor"}', values: 1x41}
  - {series: 'virtlet_agent_silence_end_timestamp_seconds{instance="a", node="plain", check="disk.space"}', values: 9999x41}
  - {series: 'virtlet_agent_guest_faults_total{instance="b", reason="GuestCrashed"}', values: 0x20 1x20}
  - {series: 'virtlet_agent_node_info{instance="b", node="cordoned"}', values: 1x41}
  - {series: 'virtlet_agent_node_cordoned{instance="b", node="cordoned"}', values: 1x41}
  - {series: 'virtlet_agent_guest_faults_total{instance="c", reason="GuestCrashed"}', values: 0x20 1x20}
  - {series: 'virtlet_agent_node_info{instance="c", node="silenced"}', values: 1x41}
  - {series: 'virtlet_agent_silence_end_timestamp_seconds{instance="c", node="silenced", check="guests.state"}', values: 9999x41}
  promql_expr_test:
  - expr: ALERTS
    eval_time: 22m
    exp_samples:
    - {labels: 'ALERTS{alertname="VMGuestFault", alertstate="firing", severity="warning", node="plain", reason="GuestCrashed"}', value: 1}
  - expr: ALERTS
    eval_time: 40m
    exp_samples: []

- name: the brake alerts, and so do nodes that cannot be closed, but not those that are
  interval: 1m
  input_series:
  - {series: 'virtlet_controller_nodes{gate="nova", state="braked"}', values: 0 3x15}
  - {series: 'virtlet_controller_nodes{gate="nova", state="unmatched"}', values: 1x16}
  - {series: 'virtlet_controller_nodes{gate="taint", state="braked"}', values: 0x16}
  - {series: 'virtlet_controller_nodes{gate="taint", state="withheld"}', values: 0x13 1 1 1}
  - {series: 'virtlet_controller_nodes{gate="taint", state="closed"}', values: 5x16}
  promql_expr_test:
  - expr: count by (alertname, gate) (ALERTS{alertstate="firing"})
    eval_time: 15m
    exp_samples:
    - {labels: '{alertname="VMGateBraked", gate="nova"}', value: 1}
    - {labels: '{alertname="VMGateLeftOpen", gate="nova"}', value: 1}

- name: a controller that cannot act alerts, and one old failure does not
  interval: 1m
  input_series:
  - {series: 'virtlet_controller_operation_failing{operation="list_nova"}', values: 1x10}
  - {series: 'virtlet_controller_operation_failing{operation="lease"}', values: 0x8 1 1}
  - {series: 'virtlet_controller_operation_failing{operation="write_nova"}', values: 1x10}
  - {series: virtlet_controller_failing_writes, values: 0x5 2x5}
  promql_expr_test:
  - expr: count by (operation) (ALERTS{alertstate="firing", alertname="VMGateCannotAct"})
    eval_time: 5m
    exp_samples:
    - {labels: '{operation="list_nova"}', value: 1}
  - expr: count(ALERTS{alertstate="firing", alertname="VMGateCannotAct"})
    eval_time: 10m
    exp_samples:
    - {labels: '{}', value: 2}

- name: a change of leader does not alert, and the loss of both replicas does
  interval: 1m
  input_series:
  - {series: 'virtlet_controller_last_plan_timestamp_seconds{pod="a"}', values: 0+60x5 stale}
  - {series: 'virtlet_controller_last_plan_timestamp_seconds{pod="b"}', values: 0x5 360+60x9 stale}
  promql_expr_test:
  - expr: count(max_over_time(ALERTS{alertstate="firing", alertname="VMGateNotDeciding"}[1h]))
    eval_time: 16m
    exp_samples: []
  - expr: count(ALERTS{alertstate="firing", alertname="VMGateNotDeciding"})
    eval_time: 25m
    exp_samples:
    - {labels: '{}', value: 1}
