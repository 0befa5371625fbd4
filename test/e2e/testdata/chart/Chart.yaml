apiVersion: v2
name: libvirt
description: A small chart that behaves on a node as OpenStack-Helm's libvirt chart does.
version: 1.0.0
