{{- if and .Values.agent.enabled .Values.agent.admissionPolicy }}
{{ .Files.Get "files/policy.yaml" | replace "<namespace>" .Release.Namespace | replace "<name>" .Values.agent.name }}
{{- end }}
