image: localhost/toolbox:lab
# Each group of nodes gets a DaemonSet. The value is the one that it wants of the nodes' label.
groups: {default: enabled}
pod:
  tolerations:
    libvirt: {enabled: false, tolerations: []}
exporter: false
ceph:
  enabled: true
  uuid: 5a1d0c0e-7b1f-4e55-9d53-0f6e1c2b3a49
  key: AQAA8VNlAAAAABAAbm90LWEtcmVhbC1rZXkhIQ==
  externalUUID: 0c7e55b1-2f0a-4d3c-8b6e-91a4d2f7c310
