apiVersion: v1
kind: ServiceAccount
metadata: {name: libvirt}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: libvirt-bin}
data:
  libvirt.sh: |
{{ .Files.Get "files/libvirt.sh" | indent 4 }}
