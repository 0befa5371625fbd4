package libvirt

import "virtlet-agent/internal/host"

const (
	// LogDir holds QEMU's log for each domain.
	LogDir = "/var/log/libvirt/qemu"
	// QEMUConf is the configuration of the QEMU driver.
	QEMUConf = "/etc/libvirt/qemu.conf"
)

// ReadQEMUConf reads QEMUConf under root.
func ReadQEMUConf(root *host.Host) ([]byte, error) { return root.ReadFile(QEMUConf, confLimit) }
