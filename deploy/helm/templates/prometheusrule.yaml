{{- if .Values.prometheusRule.enabled }}
{{- $unwanted := .Values.prometheusRule.without | default list }}
{{- $groups := list }}
{{- range (.Files.Get "files/rules.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range .rules }}
{{- if has .alert $unwanted }}
{{- $unwanted = without $unwanted .alert }}
{{- else }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- $groups = append $groups (set . "rules" $rules) }}
{{- end }}
{{- with $unwanted }}
{{- fail (printf "prometheusRule.without: there is no alert %s" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "virtlet-agent.metadata" (dict "name" .Values.agent.name "namespace" .Release.Namespace "labels" .Values.prometheusRule.labels) }}
spec:
  groups: {{- toYaml $groups | nindent 2 }}
{{- end }}
