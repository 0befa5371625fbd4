package libvirt

import (
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"virtlet-agent/internal/host"
)

const confLimit = 1 << 20

// A Conf holds the settings of a file such as libvirtd.conf or qemu.conf. A single value is a list of one.
type Conf map[string][]string

// ReadConf reads a file under root. One that does not exist sets nothing, as for libvirt.
func ReadConf(root *host.Host, file string) (Conf, error) {
	text, err := root.ReadFile(file, confLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return parseConf(string(text)), err
}

// String returns a setting, or else fallback.
func (c Conf) String(key, fallback string) string {
	if len(c[key]) == 0 {
		return fallback
	}
	return c[key][0]
}

// Int returns a setting that is a number, or else fallback.
func (c Conf) Int(key string, fallback int) int {
	if n, err := strconv.Atoi(c.String(key, "")); err == nil {
		return n
	}
	return fallback
}

// On reports whether a switch is set to anything but 0.
func (c Conf) On(key string) bool { return c.Int(key, 0) != 0 }

// List returns a setting's values, and whether the file has it.
func (c Conf) List(key string) (values []string, set bool) {
	values, set = c[key]
	return values, set
}

// parseConf takes the first value of each key, as libvirt does. It passes over what libvirt would refuse.
func parseConf(text string) Conf {
	conf := Conf{}
	var key string
	for tokens := confTokens(text); len(tokens) > 0; tokens = tokens[1:] {
		if tokens[0] != (confToken{text: "="}) || len(tokens) == 1 {
			key = tokens[0].text
			continue
		}
		tokens = tokens[1:]
		values := []string{tokens[0].text}
		if tokens[0] == (confToken{text: "["}) {
			values = nil
			for len(tokens) > 1 && tokens[1] != (confToken{text: "]"}) {
				tokens = tokens[1:]
				values = append(values, tokens[0].text)
			}
		}
		if _, set := conf[key]; !set {
			conf[key] = values
		}
	}
	return conf
}

type confToken struct {
	text   string
	quoted bool
}

func confTokens(text string) []confToken {
	const separators = " \t\r\n,;"
	var tokens []confToken
	for text = strings.TrimLeft(text, separators); text != ""; text = strings.TrimLeft(text, separators) {
		var token confToken
		switch text[0] {
		case '#':
			text = strings.TrimLeftFunc(text, func(r rune) bool { return r != '\n' && r != '\r' })
			continue
		case '"', '\'':
			quote := text[:1]
			if strings.HasPrefix(text, `"""`) {
				quote = `"""`
			}
			token.quoted = true
			token.text, text, _ = strings.Cut(text[len(quote):], quote)
		default:
			end := strings.IndexAny(text, separators+`=[]#"'`)
			if end < 0 {
				end = len(text)
			}
			token.text, text = text[:max(end, 1)], text[max(end, 1):]
		}
		tokens = append(tokens, token)
	}
	return tokens
}

func defaultConfFile(daemon string) string { return "/etc/libvirt/" + daemon + ".conf" }

// ConfFile returns the path of the daemon's own configuration, under its root.
func (d Daemon) ConfFile() string {
	args, _ := d.Args() // one that has exited has none
	for i, arg := range args {
		var file string
		if (arg == "-f" || arg == "--config") && i+1 < len(args) {
			file = args[i+1]
		} else if strings.HasPrefix(arg, "--config=") || strings.HasPrefix(arg, "-f") {
			file = strings.TrimPrefix(strings.TrimPrefix(arg, "--config="), "-f")
		}
		if path.IsAbs(file) {
			return file
		}
	}
	if d.Name == modularDaemon || d.Name == proxyDaemon {
		return defaultConfFile(d.Name)
	}
	return defaultConfFile(monolithicDaemon)
}

// Conf reads ConfFile. The daemon has the settings that the file held when it started.
func (d Daemon) Conf(h *host.Host) (Conf, error) { return ReadConf(d.Files(h), d.ConfFile()) }

// Files returns the files as the daemon sees them. Unlike Root, it needs no privilege for a daemon of the host's.
func (d Daemon) Files(h *host.Host) *host.Host {
	if d.OnHost {
		return h
	}
	return d.Root()
}
