package vms

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"virtlet-agent/internal/host"
	"virtlet-agent/internal/libvirt"
)

// A part is a console, a firmware or a TPM, as the canary has it. It holds nothing that is one VM's own.
type part struct {
	// kind is "console", "firmware" or "TPM".
	kind string
	// name is as messages have it. Equal parts have equal names and files.
	name string
	file string
	add  func(*libvirtxml.Domain)
	// users are the VMs that have it, and usual says that they are more than half of all.
	users []string
	usual bool
}

const firmwareKind = "firmware"

// usualParts returns, of each kind, the part that most VMs have.
func usualParts(root *host.Host, domains []libvirt.Domain) []part {
	byName, total := map[string]part{}, 0
	for _, d := range domains {
		if d.Definition == nil || d.Name == canaryName {
			continue
		}
		total++
		for _, p := range slices.Concat(consoleOf(d.Definition), firmwareOf(root, d.Definition), tpmOf(d.Definition)) {
			if known, ok := byName[p.name+p.file]; ok {
				p = known
			}
			p.users = append(p.users, d.Name)
			byName[p.name+p.file] = p
		}
	}
	parts := slices.SortedFunc(maps.Values(byName), func(a, b part) int {
		return cmp.Or(strings.Compare(strings.ToLower(a.kind), strings.ToLower(b.kind)), len(b.users)-len(a.users),
			strings.Compare(a.name+a.file, b.name+b.file))
	})
	parts = slices.CompactFunc(parts, func(a, b part) bool { return a.kind == b.kind })
	for i := range parts {
		parts[i].usual = 2*len(parts[i].users) > total
	}
	return parts
}

// consoleOf gives a console that listens nowhere: a port would be open to strangers, and could be one that a VM needs.
// QEMU still loads what qemu.conf sets for it.
func consoleOf(d *libvirtxml.Domain) []part {
	if d.Devices == nil {
		return nil
	}
	nowhere := []libvirtxml.DomainGraphicListener{{}}
	for _, g := range d.Devices.Graphics {
		name, console := "a VNC console", libvirtxml.DomainGraphic{VNC: &libvirtxml.DomainGraphicVNC{Listeners: nowhere}}
		if g.Spice != nil {
			name, console = "a SPICE console", libvirtxml.DomainGraphic{Spice: &libvirtxml.DomainGraphicSpice{Listeners: nowhere}}
		} else if g.VNC == nil {
			continue
		}
		return []part{{kind: "console", name: name, add: func(canary *libvirtxml.Domain) {
			canary.Devices.Graphics = []libvirtxml.DomainGraphic{console}
		}}}
	}
	return nil
}

func firmwareOf(root *host.Host, d *libvirtxml.Domain) []part {
	if d.OS == nil || d.OS.Type == nil || d.OS.Type.Arch != "x86_64" {
		return nil
	}
	os := libvirtxml.DomainOS{Firmware: d.OS.Firmware, FirmwareInfo: d.OS.FirmwareInfo}
	loader, file := d.OS.Loader, ""
	switch {
	case loader != nil && loader.Path != "":
		// A firmware that can be written is one VM's own, and a missing one is a fault of that VM's definition.
		if _, err := root.Stat(loader.Path); err != nil || loader.Type != "pflash" || loader.Readonly != "yes" {
			return nil
		}
		os, file = libvirtxml.DomainOS{}, loader.Path
	case os.Firmware != "efi":
		return nil
	}
	os.Loader = loader
	if loader == nil || loader.Stateless != "yes" {
		os.NVRam = &libvirtxml.DomainNVRam{NVRam: canaryDir + "/" + canaryVariables}
		if own := d.OS.NVRam; own != nil {
			// A VM that has its variables no longer needs their template.
			if _, err := root.Stat(own.Template); own.Template != "" && err != nil {
				return nil
			}
			os.NVRam.Template, os.NVRam.Format, os.NVRam.TemplateFormat = own.Template, own.Format, own.TemplateFormat
		}
	}
	os.Type = &libvirtxml.DomainOSType{Arch: "x86_64", Type: "hvm", Machine: "pc"}
	if strings.Contains(d.OS.Type.Machine, "q35") {
		os.Type.Machine = "q35"
	}
	features := &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}}
	if d.Features != nil {
		features.SMM = d.Features.SMM
	}
	return []part{{kind: firmwareKind, name: "UEFI", file: file, add: func(canary *libvirtxml.Domain) {
		canary.OS, canary.Features, canary.Memory.Value = &os, features, firmwareMiB
	}}}
}

// tpmOf never gives the host's own TPM, which one VM at a time can have.
func tpmOf(d *libvirtxml.Domain) []part {
	if d.Devices == nil {
		return nil
	}
	for _, tpm := range d.Devices.TPMs {
		if tpm.Backend == nil || tpm.Backend.Emulator == nil {
			continue
		}
		backend := &libvirtxml.DomainTPMBackend{Emulator: &libvirtxml.DomainTPMBackendEmulator{Version: tpm.Backend.Emulator.Version}}
		return []part{{kind: "TPM", name: strings.TrimSpace("a TPM " + backend.Emulator.Version), add: func(canary *libvirtxml.Domain) {
			canary.Devices.TPMs = []libvirtxml.DomainTPM{{Model: "tpm-tis", Backend: backend}}
		}}}
	}
	return nil
}
