{{- define "virtlet-agent.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The metadata of an object. Takes name, and optionally namespace and labels. */}}
{{- define "virtlet-agent.metadata" -}}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- merge (dict) (.labels | default dict) (dict "app.kubernetes.io/name" "virtlet-agent") | toYaml | nindent 4 }}
{{- end }}

{{- define "virtlet-agent.agentLabels" -}}
app.kubernetes.io/instance: {{ .Values.agent.name | quote }}
app.kubernetes.io/name: virtlet-agent
{{- end }}

{{- define "virtlet-agent.controllerLabels" -}}
app.kubernetes.io/name: virtlet-controller
{{- end }}

{{/* Where a pod runs, and how it gets its image. Takes root, nodeSelector and tolerations. */}}
{{- define "virtlet-agent.placement" -}}
{{- $tolerations := .tolerations | default list -}}
{{- if not (has (dict "operator" "Exists") $tolerations) -}}
{{- /* Neither program could open a closed node from which the taint kept it. */ -}}
{{- $tolerations = prepend $tolerations (dict "key" "virtlet.cloud/vm-not-ready" "operator" "Exists" "effect" "NoSchedule") | uniq -}}
{{- end -}}
tolerations: {{- toYaml $tolerations | nindent 0 }}
{{- with .nodeSelector }}
{{- if hasKey . "virtlet.cloud/vm-ready" }}
{{- fail "nodeSelector cannot use virtlet.cloud/vm-ready: the pods would leave the very nodes that need them" }}
{{- end }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}

{{/*
A role and its binding. Takes root, account and rules, each a list of a group, a resource, its verbs and perhaps its name.
Optionally takes a suffix for the name, and a namespace, without which the role is for the whole cluster.
*/}}
{{- define "virtlet-agent.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $name := print .account (.suffix | default "") -}}
{{- $metadata := include "virtlet-agent.metadata" (dict "name" $name "namespace" .namespace) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
{{- range .rules }}
- apiGroups: [{{ index . 0 | quote }}]
  resources: [{{ index . 1 }}]
  verbs: [{{ index . 2 }}]
  {{- if eq (len .) 4 }}
  resourceNames: [{{ index . 3 }}]
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
- {kind: ServiceAccount, name: {{ quote .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{/*
Not empty if this account may already change taints. Such a role stays when taint is turned off:
without it, the taints that are set at that moment would never be removed.
*/}}
{{- define "virtlet-agent.mayTaint" -}}
{{- if lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" (print . "-taint") }}true{{ end -}}
{{- end }}
