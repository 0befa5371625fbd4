{{- if .Values.podMonitor.enabled }}
{{- $pods := dict }}
{{- if .Values.agent.enabled }}
{{- if .Values.agent.loopbackOnly }}
{{- fail "Prometheus cannot reach an agent with agent.loopbackOnly: turn off that, or podMonitor.enabled" }}
{{- end }}
{{- $_ := set $pods .Values.agent.name (include "virtlet-agent.agentLabels" .) }}
{{- end }}
{{- if .Values.controller.enabled }}
{{- $_ := set $pods "virtlet-controller" (include "virtlet-agent.controllerLabels" .) }}
{{- end }}
{{- range $name, $labels := $pods }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "virtlet-agent.metadata" (dict "name" $name "namespace" $.Release.Namespace "labels" $.Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    {{- with $.Values.podMonitor.interval }}
    interval: {{ . }}
    {{- end }}
{{- end }}
{{- end }}
