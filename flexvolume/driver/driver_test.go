package driver

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEachVerbGetsKubeletsAnswer(t *testing.T) {
	for line, want := range map[string]string{
		"init":                    `{"status":"Success","capabilities":{"attach":false}}`,
		"attach {} node":          `{"status":"Success"}`,
		"detach dev node":         `{"status":"Success"}`,
		"waitforattach /dev/x {}": `{"status":"Success","device":"/dev/x"}`,
		"isattached {} node":      `{"status":"Success","attached":true}`,
		"getvolumename {}":        `{"status":"Not supported"}`,
		"mountdevice dir dev {}":  `{"status":"Not supported"}`,
		"mount /dir":              `{"status":"Failure","message":"mount takes 2 arguments, but got 1"}`,
		"unmount relative":        `{"status":"Failure","message":"the volume's directory must be an absolute path"}`,
		"":                        `{"status":"Failure","message":"no operation was given; kubelet calls init, mount DIR JSON and unmount DIR"}`,
	} {
		if got := string(Call(strings.Fields(line))); got != want+"\n" {
			t.Errorf("%s: %s", line, got)
		}
	}
}

func TestBadOptionsAreNamedBeforeAnythingIsCreated(t *testing.T) {
	const secret = "c2VjcmV0"
	ceph := func(old, replacement string) string {
		return strings.Replace(`{"type":"ceph","monitor":"h:6789","pool":"p","volume":"v","user":"u","secret":"`+secret+`"}`, old, replacement, 1)
	}
	for text, want := range map[string]string{
		`{}`:                                    `"type"`,
		`{"type":"QCOW2"}`:                      `"type"`,
		`{"type":"qcow2","capacity":"1Gi"}`:     `"capacity"`,
		`{"type":"qcow2","Capacity":"1.5G"}`:    `"capacity"`,
		`{"type":"qcow2","capacity":1024}`:      `"capacity"`,
		`{"type":"qcow2","part":"first"}`:       `"part"`,
		`{"type":"raw"}`:                        `"path"`,
		`{"type":"raw","path":"/dev/null"}`:     `"path"`,
		`{"type":"raw","path":"/dev/../etc/x"}`: `"path"`,
		ceph("h:6789", "h"):                     `"monitor"`,
		ceph("h:6789", "a:6789,b:6789"):         `"monitor"`,
		ceph("h:6789", "h:port"):                `"monitor"`,
		ceph(`"pool"`, `"pools"`):               `"pool"`,
		ceph(secret, secret+"!"):                `"secret"`,
		ceph(`"}`, `"`):                         "JSON",
		ceph(`"`+secret+`"`, `["`+secret+`"]`):  `"secret"`,
		`null`:                                  "JSON",
	} {
		parent := t.TempDir()
		var reply Reply
		if err := json.Unmarshal(Call([]string{"mount", filepath.Join(parent, "pod", "volume"), text}), &reply); err != nil {
			t.Fatal(err)
		}
		if reply.Status != "Failure" || !strings.Contains(reply.Message, want) || strings.Contains(reply.Message, secret) {
			t.Errorf("%s: %+v", text, reply)
		}
		if made, _ := os.ReadDir(parent); len(made) > 0 {
			t.Errorf("%s: a directory was made", text)
		}
	}
}

func TestOnlyTheOptionsThatVirtletReadsMustBeStrings(t *testing.T) {
	o, err := parseOptions(`{"type":"qcow2","extra":5}`)
	if err != nil || o.validate() != nil || o["extra"] != "5" {
		t.Errorf("%v: %v", o, err)
	}
	if _, err := parseOptions(`{"type":"qcow2","Capacity":5}`); err == nil {
		t.Error("a number was taken for a capacity")
	}
}

func TestCapacitiesAreThoseThatVirtletAccepts(t *testing.T) {
	grammar := regexp.MustCompile(`^(|\s*(\d+)\s*(|B|bytes|[KMGTPE](|B|iB))\s*)$`)
	pieces := []string{"1", "024", "99999999999999999999", " ", "\t", "\v", "G", "K", "E", "g", "i", "B", "iB", "bytes", ".", "-", "+"}
	rapid.Check(t, func(t *rapid.T) {
		capacity := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 4).Draw(t, "capacity"), "")
		match := grammar.FindStringSubmatch(capacity)
		valid := match != nil
		if valid && capacity != "" {
			_, err := strconv.Atoi(match[2])
			valid = err == nil
		}
		if err := validateCapacity(capacity); (err == nil) != valid {
			t.Fatalf("%q: %v", capacity, err)
		}
	})
}

func FuzzOptions(f *testing.F) {
	f.Add(`{"type":"qcow2","capacity":" 5 GiB "}`)
	f.Add(`{"type":"ceph","monitor":"h:1","pool":"p","volume":"v","user":"u","secret":"AA==","part":"0"}`)
	f.Add(`{"type":"raw","path":"/dev/loop0"}`)
	f.Fuzz(func(t *testing.T, text string) {
		o, err := parseOptions(text)
		if err != nil || o.validate() != nil {
			return
		}
		data, err := dataFile(t.TempDir(), o)
		var read map[string]string
		if err != nil || bytes.ContainsRune(data, '\n') || json.Unmarshal(data, &read) != nil {
			t.Fatalf("%s: %v", data, err)
		}
		if len(read["uuid"]) != 36 || !slices.Contains([]string{"qcow2", "raw", "ceph"}, read["type"]) {
			t.Fatalf("Virtlet would refuse %s", data)
		}
	})
}
