{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $ceph := $agent.ceph }}
{{- $virtlet := eq .Values.profile "virtlet" }}
{{- $profiles := .Files.Get "files/profiles.yaml" | fromYaml }}
{{- if and $ceph.keyringSecret (not $ceph.secret) }}
{{- fail "a Ceph key is of no use alone: set agent.ceph.secret, which gives the user and the UUID" }}
{{- end }}

{{- $annotations := dict }}
{{- if not $agent.loopbackOnly }}
{{- $annotations = dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $agent.port) }}
{{- end }}
{{- with .Values.config }}
{{- /* The agent reloads checks and site. The other keys need a new pod. */}}
{{- $_ := set $annotations "virtlet.cloud/options" (omit . "checks" "site" | toJson | sha256sum | trunc 16) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "virtlet-agent.metadata" (dict "name" $agent.name "namespace" .Release.Namespace) }}
spec:
  selector:
    matchLabels: {{- include "virtlet-agent.agentLabels" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "virtlet-agent.agentLabels" . | nindent 8 }}
      {{- with merge (dict) ($agent.podAnnotations | default dict) $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote $agent.name }}
      hostPID: true
      hostNetwork: true
      priorityClassName: system-node-critical
      {{- $nodes := $agent.nodeSelector | default (get $profiles.nodeSelectors .Values.profile) }}
      {{- include "virtlet-agent.placement" (dict "root" $ "nodeSelector" $nodes "tolerations" $agent.tolerations) | nindent 6 }}
      containers:
      - name: virtlet-agent
        {{- include "virtlet-agent.image" . | nindent 8 }}
        command: [/virtlet-agent, run]
        args:
        - --profile={{ .Values.profile }}
        {{- if $agent.taint }}
        - --taint
        {{- end }}
        - --http-address={{ if $agent.loopbackOnly }}127.0.0.1{{ else }}[$(NODE_IP)]{{ end }}:{{ $agent.port }}
        {{- if $virtlet }}
        - {{ print "--translations-dir=" $agent.translationsDir | replace "$" "$$" | toJson }}
        {{- end }}
        {{- if $ceph.keyringSecret }}
        - --ceph-keyring=/etc/virtlet-agent/ceph/keyring
        {{- end }}
        env:
        - {name: KUBE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        {{- if $ceph.secret }}
        {{- range list "CEPH_CINDER_USER" "LIBVIRT_CEPH_CINDER_SECRET_UUID" (empty $ceph.keyringSecret | ternary "CEPH_CINDER_KEYRING" "") | compact }}
        - {name: {{ . }}, valueFrom: {secretKeyRef: {name: {{ quote $ceph.secret }}, key: {{ . }}}}}
        {{- end }}
        {{- end }}
        {{- if $virtlet }}
        {{- range $profiles.virtletConfig }}
        - {name: {{ .variable }}, valueFrom: {configMapKeyRef: {name: virtlet-config, key: {{ .key }}, optional: true}}}
        {{- end }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ $agent.port }}}
        securityContext:
          privileged: true
          runAsUser: 0
          runAsNonRoot: false
          readOnlyRootFilesystem: true
        {{- with $agent.resources }}
        resources: {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- $host := empty $agent.loopbackOnly | ternary "" "host: 127.0.0.1, " }}
        livenessProbe:
          httpGet: { {{- $host }}port: {{ $agent.port }}, path: /healthz}
          periodSeconds: 60
          timeoutSeconds: 5
          failureThreshold: 3
        readinessProbe:
          httpGet: { {{- $host }}port: {{ $agent.port }}, path: /readyz}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        terminationMessagePolicy: FallbackToLogsOnError
      {{- if or .Values.config $virtlet $ceph.keyringSecret }}
        volumeMounts:
        {{- if .Values.config }}
        - {name: virtlet-agent-config, mountPath: /etc/virtlet-agent, readOnly: true}
        {{- end }}
        {{- if $virtlet }}
        - {name: virtlet-agent-translations, mountPath: {{ toJson $agent.translationsDir }}, readOnly: true}
        {{- end }}
        {{- if $ceph.keyringSecret }}
        - {name: virtlet-agent-ceph, mountPath: /etc/virtlet-agent/ceph, readOnly: true}
        {{- end }}
      volumes:
      {{- if $virtlet }}
      - name: virtlet-agent-translations
        configMap: {name: virtlet-image-translations, optional: true}
      {{- end }}
      {{- if $ceph.keyringSecret }}
      - name: virtlet-agent-ceph
        secret: {secretName: {{ quote $ceph.keyringSecret }}, items: [{key: {{ quote $ceph.keyringKey }}, path: keyring}]}
      {{- end }}
      {{- if .Values.config }}
      - name: virtlet-agent-config
        configMap: {name: {{ quote $agent.name }}}
      {{- end }}
      {{- end }}
{{- end }}
