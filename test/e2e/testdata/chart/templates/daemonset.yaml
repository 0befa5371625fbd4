{{- range $group, $label := .Values.groups }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: libvirt-libvirt-{{ $group }}
  labels: {application: libvirt}
spec:
  selector: {matchLabels: {application: libvirt, group: {{ $group }}}}
  template:
    metadata: {labels: {application: libvirt, group: {{ $group }}}}
    spec:
      serviceAccountName: libvirt
      nodeSelector: {openstack-compute-node: {{ $label }}}
      {{- if $.Values.pod.tolerations.libvirt.enabled }}
      tolerations: {{ toJson $.Values.pod.tolerations.libvirt.tolerations }}
      {{- end }}
      hostPID: true
      hostIPC: true
      hostNetwork: true
      terminationGracePeriodSeconds: 2
      initContainers:
      - {name: init, image: "{{ $.Values.image }}", command: ["true"]}
      {{- if $.Values.ceph.enabled }}
      - {name: ceph-keyring-placement, image: "{{ $.Values.image }}", command: ["true"]}
      {{- end }}
      containers:
      - name: libvirt
        image: {{ $.Values.image }}
        command: [/tmp/libvirt.sh]
        securityContext: {privileged: true}
        {{- if $.Values.ceph.enabled }}
        env:
        - {name: CEPH_CINDER_USER, value: cinder}
        - {name: CEPH_CINDER_KEYRING, value: "{{ $.Values.ceph.key }}"}
        - {name: LIBVIRT_CEPH_CINDER_SECRET_UUID, value: {{ $.Values.ceph.uuid }}}
        - {name: EXTERNAL_CEPH_CINDER_USER, value: backup}
        - {name: LIBVIRT_EXTERNAL_CEPH_CINDER_SECRET_UUID, value: {{ $.Values.ceph.externalUUID }}}
        {{- end }}
        readinessProbe: {exec: {command: [test, -e, /tmp/started]}, periodSeconds: 1, timeoutSeconds: 30}
        lifecycle: {preStop: {exec: {command: [sh, -c, "kill $(cat /run/libvirtd.pid)"]}}}
        volumeMounts:
        # /etc/libvirt/secrets is the container's own, so each start begins without secrets.
        - {name: bin, mountPath: /tmp/libvirt.sh, subPath: libvirt.sh, readOnly: true}
        - {name: usr, mountPath: /usr, readOnly: true}
        - {name: etc, mountPath: /etc/libvirt/libvirtd.conf, subPath: libvirtd.conf, readOnly: true}
        - {name: etc, mountPath: /etc/libvirt/qemu.conf, subPath: qemu.conf, readOnly: true}
        - {name: domains, mountPath: /etc/libvirt/qemu}
        - {name: libvirt, mountPath: /var/lib/libvirt, mountPropagation: Bidirectional}
        - {name: nova, mountPath: /var/lib/nova, mountPropagation: Bidirectional}
        - {name: run, mountPath: /run}
        - {name: dev, mountPath: /dev}
        - {name: logs, mountPath: /var/log/libvirt}
        - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
        # The chart has no such volume. It spares each start a second of probing QEMU.
        - {name: cache, mountPath: /var/cache/libvirt}
      {{- if $.Values.exporter }}
      - {name: exporter, image: "{{ $.Values.image }}"}
      {{- end }}
      volumes:
      - name: bin
        configMap:
          name: libvirt-bin
          defaultMode: 0555
      - {name: usr, hostPath: {path: /usr}}
      - {name: etc, hostPath: {path: /etc/libvirt}}
      - {name: domains, hostPath: {path: /etc/libvirt/qemu}}
      - {name: libvirt, hostPath: {path: /var/lib/libvirt}}
      - {name: nova, hostPath: {path: /var/lib/nova}}
      - {name: run, hostPath: {path: /run}}
      - {name: dev, hostPath: {path: /dev}}
      - {name: logs, hostPath: {path: /var/log/libvirt}}
      - {name: machine-id, hostPath: {path: /etc/machine-id}}
      - {name: cache, hostPath: {path: /var/cache/libvirt, type: DirectoryOrCreate}}
{{- end }}
