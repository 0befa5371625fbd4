package startup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"virtlet-agent/internal/daemonlog"
	"virtlet-agent/internal/lazy"
	"virtlet-agent/internal/libvirt"
)

// The keys that libvirt has had since version 4. It ignores those that it does not know.
var (
	daemonKeys = rules(map[string]rule{
		"listen_tls listen_tcp tls_no_verify_certificate tls_no_sanity_certificate audit_logging": isSwitch,
		"max_clients max_queued_clients max_anonymous_clients min_workers max_workers prio_workers " +
			"max_client_requests log_level audit_level keepalive_count": isCount,
		"tls_port tcp_port listen_addr unix_sock_group unix_sock_dir key_file cert_file ca_file crl_file " +
			"tls_priority log_filters log_outputs": isText,
		"unix_sock_ro_perms unix_sock_rw_perms unix_sock_admin_perms": isMode,
		"auth_unix_ro auth_unix_rw auth_tcp auth_tls":                 oneOf("none", "sasl", "polkit"),
		"host_uuid_source": oneOf("smbios", "machine-id"),
		"host_uuid":        isHostUUID,
	})
	qemuKeys = rules(map[string]rule{
		"vnc_tls vnc_tls_x509_verify vnc_sasl vnc_auto_unix_socket spice_tls spice_sasl default_tls_x509_verify " +
			"migrate_tls_x509_verify dynamic_ownership remember_owner security_default_confined " +
			"security_require_confined set_process_name relaxed_acs_check mac_filter": isSwitch,
		"max_processes max_files max_queued migration_port_min migration_port_max " +
			"remote_display_port_min remote_display_port_max": isCount,
		"user group vnc_listen vnc_password spice_listen spice_password migration_address migration_host " +
			"lock_manager nvram_dir memory_backing_dir": isText,
		"stdio_handler":   oneOf("logd", "file"),
		"security_driver": oneOf("none", "selinux", "apparmor", "dac"),
		"namespaces":      oneOf("mount"),
		"cgroup_controllers": oneOf("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "net_cls",
			"perf_event", "name=systemd"),
	})
)

func rules(byKeys map[string]rule) map[string]rule {
	all := map[string]rule{}
	for keys, r := range byKeys {
		for key := range strings.FieldsSeq(keys) {
			all[key] = r
		}
	}
	return all
}

func isHostUUID(s setting) string {
	uuid, err := libvirt.ParseUUID(strings.Join(s.values, ""))
	return unless(err == nil && bytes.Count(uuid[:], uuid[:1]) < len(uuid), "a UUID whose digits are not all the same")
}

// A survey collects the obstacles in one file's settings.
type survey struct {
	Launch
	file  string
	conf  libvirt.Conf
	found []Obstacle
}

func (s *survey) add(key, fault, remedy string) {
	s.found = append(s.found, Obstacle{fmt.Sprintf("%s (%s in %s)", fault, key, s.file), remedy + ", or change " + key})
}

// needs reports a path that is certainly missing, or is no directory though it must be one.
func (s *survey) needs(key, file string, dir bool) {
	switch info, err := s.Root.Stat(file); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		s.add(key, file+" does not exist", "create "+file)
	case err == nil && dir && !info.IsDir():
		s.add(key, file+" is no directory", "make "+file+" a directory")
	}
}

// remoteAccounts matches an nsswitch.conf under which the files do not have every account.
var remoteAccounts = lazy.Regexp(`(?m)^(passwd|group):.*\b(sss|ldap|nis|winbind|altfiles|extrausers|usrfiles)\b`)

func (s *survey) needsAccount(key, kind, database string) {
	name := s.conf.String(key, "")
	if strings.Trim(name, "+0123456789") == "" {
		return
	}
	if accounts, err := s.Root.ReadFile(database, 16*fileLimit); err != nil || strings.Contains("\n"+string(accounts), "\n"+name+":") {
		return
	}
	switches, _ := s.Root.ReadFile("/etc/nsswitch.conf", fileLimit) // without it, only the files count
	if !remoteAccounts().Match(switches) {
		s.add(key, fmt.Sprintf("there is no %s %s", kind, name), fmt.Sprintf("create the %s", kind))
	}
}

func (l Launch) daemonObstacles(conf libvirt.Conf) []Obstacle {
	s := &survey{Launch: l, file: l.ConfFile, conf: conf}
	for _, file := range daemonlog.Files(conf) {
		s.needs("log_outputs", path.Dir(file), true)
	}
	if l.activated() {
		return s.found
	}
	s.needsAccount("unix_sock_group", "group", "/etc/group")
	s.socket()
	if l.Listen && conf.Int("listen_tls", 1) == 1 {
		ca, cert, key := TLSFiles(conf)
		s.needs("ca_file", ca, false)
		s.needs("cert_file", cert, false)
		s.needs("key_file", key, false)
	}
	return s.found
}

// DefaultAuthority is the certificate that the daemon trusts, as a server and as a client.
const DefaultAuthority = "/etc/pki/CA/cacert.pem"

// TLSFiles returns what the daemon loads for its TLS port.
func TLSFiles(conf libvirt.Conf) (ca, cert, key string) {
	return conf.String("ca_file", DefaultAuthority), conf.String("cert_file", "/etc/pki/libvirt/servercert.pem"),
		conf.String("key_file", "/etc/pki/libvirt/private/serverkey.pem")
}

func (s *survey) socket() {
	const key, longest = "unix_sock_dir", len(unix.RawSockaddrUnix{}.Path) - 1
	dir, prefix := s.conf.String(key, ""), strings.Replace(s.Name, "libvirtd", "libvirt", 1)
	if dir != "" && !strings.HasPrefix(path.Clean(dir)+"/", "/run/libvirt/") && path.Clean(dir) != "/var/run/libvirt" {
		s.needs(key, dir, true) // the daemon creates only its default
	} else if dir == "" {
		dir = "/run/libvirt"
	}
	if len(dir+"/"+prefix+"-admin-sock") > longest {
		s.add(key, fmt.Sprintf("the paths of the sockets in %s are longer than %d bytes", dir, longest), "move the directory")
	}
	s.found = append(s.found, BlockedSocket(s.Root, path.Join(dir, prefix+"-sock"))...)
}

func (l Launch) qemuObstacles(conf libvirt.Conf) []Obstacle {
	s := &survey{Launch: l, file: libvirt.QEMUConf, conf: conf}
	s.needsAccount("user", "user", "/etc/passwd")
	s.needsAccount("group", "group", "/etc/group")
	s.needsAccount("swtpm_user", "user", "/etc/passwd")
	s.needsAccount("swtpm_group", "group", "/etc/group")
	for _, key := range slices.Sorted(maps.Keys(conf)) {
		for _, dir := range conf[key] {
			if dir != "" && (key == "hugetlbfs_mount" || strings.HasSuffix(key, "_tls_x509_cert_dir")) {
				s.needs(key, dir, true)
			}
		}
	}
	if name := conf.String("lock_manager", "nop"); !slices.Contains([]string{"nop", "lockd", "sanlock"}, name) {
		s.add("lock_manager", "libvirt has no lock manager "+name, "use lockd or sanlock")
	}
	return s.found
}
