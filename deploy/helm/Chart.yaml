apiVersion: v2
name: virtlet-agent
description: A node agent that checks, repairs and reports on libvirt/KVM hosts, and a controller that keeps new VMs off bad ones
type: application
# A release sets both versions.
version: 0.0.0
appVersion: dev
