{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "virtlet-agent.metadata" (dict "name" (print .Values.agent.name "-dashboard") "namespace" .Release.Namespace "labels" .Values.dashboard.labels) }}
data:
  virtlet-agent.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
