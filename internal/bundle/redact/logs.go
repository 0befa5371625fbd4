package redact

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
)

// DaemonLog keeps the first line of each warning and error of a libvirt daemon, in its own log or its container's.
// Lower levels have all that is sent to QEMU and to guests, and a start script that traces itself prints keys.
func (f *Filter) DaemonLog(log string, unwrap func(string) string) string {
	var e excerpt
	for line := range strings.Lines(log) {
		if line = strings.TrimRight(unwrap(line), "\r\n"); f.fromDaemon(line) {
			e.show(f.Line(line))
		} else {
			e.omitted++
		}
	}
	return e.String()
}

func (f *Filter) fromDaemon(line string) bool {
	stamp := f.libvirtLine.FindString(line)
	if stamp == "" { // before its log is set up
		return strings.HasPrefix(line, "libvirt: ") && strings.Contains(line, "error : ")
	}
	_, entry, _ := strings.Cut(line[len(stamp):], ": ") // the thread's number
	return slices.ContainsFunc([]string{"error : ", "warning : ", "info : libvirt version: "},
		func(level string) bool { return strings.HasPrefix(entry, level) })
}

// Journal is DaemonLog for the output of journalctl --output=json. It also keeps what systemd says of the units.
func (f *Filter) Journal(output []byte) string {
	const warning = "4"
	var e excerpt
	for line := range bytes.Lines(output) {
		var entry struct {
			Message      string `json:"MESSAGE"`
			Priority     string `json:"PRIORITY"`
			Program      string `json:"SYSLOG_IDENTIFIER"`
			PID          string `json:"_PID"`
			Microseconds int64  `json:"__REALTIME_TIMESTAMP,string"`
		}
		err := json.Unmarshal(line, &entry) // a message that is no text is a list of bytes
		message, _, _ := strings.Cut(entry.Message, "\n")
		if err != nil || entry.PID != "1" && (entry.Priority == "" || entry.Priority > warning) &&
			!f.fromDaemon(message) && !strings.HasPrefix(message, "libvirt version: ") {
			e.omitted++
			continue
		}
		at := time.UnixMicro(entry.Microseconds).UTC().Format(time.RFC3339)
		e.show(at + " " + entry.Program + "[" + entry.PID + "]: " + f.Line(message))
	}
	return e.String()
}

// KernelLog keeps the kernel's own lines of its ring buffer. Programs, which can write there too, have a priority
// above 7.
func (f *Filter) KernelLog(ring string) string {
	var e excerpt
	for line := range strings.Lines(ring) {
		// auditd's absence brings records of what users typed, and of programs' arguments.
		typed := strings.Contains(line, " audit(") && !strings.Contains(line, "type=1400")
		if len(line) > 3 && line[0] == '<' && line[1] <= '7' && line[2] == '>' && !typed {
			e.show(f.Line(strings.TrimSuffix(line[3:], "\n")))
		} else {
			e.omitted++
		}
	}
	return e.String()
}

// QEMULog keeps libvirt's and QEMU's own messages, and the command line. It reports whether libvirt wrote any of it:
// a file beside these logs can be a guest's console.
func (f *Filter) QEMULog(log string) (_ string, byLibvirt bool) {
	var e excerpt
	console := false // the guest writes to this log
	for log != "" {
		line, rest, _ := strings.Cut(log, "\n")
		switch stamped := f.libvirtLine.MatchString(line); {
		case stamped && strings.Contains(line, ": starting up"):
			e.show(f.Line(line))
			var words []string
			words, rest = cutCommand(rest)
			e.show(f.command(words))
			byLibvirt = true
			console = slices.ContainsFunc(words, func(w string) bool {
				return strings.HasPrefix(w, "stdio") || strings.HasSuffix(w, ":stdio") || w == "-nographic"
			})
		case stamped && !strings.Contains(line, ": debug : ") && !strings.Contains(line, ": info : "):
			e.show(f.Line(line))
			byLibvirt = true
		case !console && f.qemuLine.MatchString(line):
			e.show(f.Line(line))
		default:
			e.omitted++
		}
		log = rest
	}
	return e.String(), byLibvirt
}

// cutCommand takes one command off the text, as libvirt quotes it for a shell. A quoted word can have many lines.
func cutCommand(text string) (words []string, rest string) {
	var word strings.Builder
	endWord := func() {
		if word.Len() > 0 {
			words = append(words, word.String())
			word.Reset()
		}
	}
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\'':
			quoted = !quoted
		case quoted:
			word.WriteByte(c)
		case c == '\\' && i+1 < len(text):
			if i++; text[i] != '\n' {
				word.WriteByte(text[i])
			}
		case c == ' ':
			endWord()
		case c == '\n':
			endWord()
			return words, text[i+1:]
		default:
			word.WriteByte(c)
		}
	}
	endWord()
	return words, ""
}

// command writes QEMU's command line with one option a line, and without its environment.
func (f *Filter) command(words []string) string {
	start := slices.IndexFunc(words, func(w string) bool { return strings.HasPrefix(w, "/") })
	if start < 0 {
		return Mark
	}
	var out strings.Builder
	out.WriteString(f.value(words[start]))
	option := ""
	for _, word := range words[start+1:] {
		switch {
		case isOption(word) && !slices.Contains([]string{"-append", "-fw_cfg", "-smbios"}, option):
			out.WriteString("\n  " + word)
			option = word
			continue
		case !f.options[option]:
			word = Mark
		case strings.HasPrefix(word, "{"):
			word = f.json(json.RawMessage(word), "")
		default:
			word = f.list(word)
		}
		if strings.Contains(word, "\n") {
			word = strconv.Quote(word)
		}
		out.WriteString(" " + word)
		option = ""
	}
	return out.String()
}

func isOption(word string) bool {
	const longest = 20
	return len(word) > 1 && len(word) < longest && word[0] == '-' &&
		(word == "-S" || word == "-M" || strings.Trim(word, "-_abcdefghijklmnopqrstuvwxyz") == "")
}

// json filters a value of QEMU's JSON syntax that stands under a name.
func (f *Filter) json(raw json.RawMessage, name string) string {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	first, err := decoder.Token()
	if err != nil {
		return Mark
	}
	switch first := first.(type) {
	case string:
		return strconv.Quote(f.under(f.keys, name, first, f.value))
	case json.Delim:
		var members []string
		for decoder.More() {
			label := ""
			if first == '{' {
				key, _ := decoder.Token() // after an error, the next call fails too
				name, _ = key.(string)
				label = strconv.Quote(name) + ":"
			}
			var member json.RawMessage
			if decoder.Decode(&member) != nil {
				return Mark
			}
			members = append(members, label+f.json(member, name))
		}
		if first == '[' {
			return "[" + strings.Join(members, ",") + "]"
		}
		return "{" + strings.Join(members, ",") + "}"
	}
	return f.under(f.keys, name, string(raw), f.value)
}
