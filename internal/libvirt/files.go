package libvirt

const (
	// LogDir holds QEMU's log for each domain.
	LogDir = "/var/log/libvirt/qemu"
	// QEMUConf is the configuration of the QEMU driver.
	QEMUConf = "/etc/libvirt/qemu.conf"
)
