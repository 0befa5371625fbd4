package libvirt

import (
	"encoding/xml"
	"fmt"
	"io"
	"path"
	"slices"

	"virtlet-agent/internal/host"
)

const xmlFileLimit = 10 << 20 // libvirt's own

// decode reads libvirt's XML into one of libvirtxml's types.
func decode[T any](text string) (*T, error) {
	document := new(T)
	if err := xml.Unmarshal([]byte(text), document); err != nil {
		return nil, fmt.Errorf("decode libvirt's XML: %w", err)
	}
	return document, nil
}

// uuidInFile returns the UUID in a domain's definition, or in its status file.
func uuidInFile(root *host.Host, file string) (UUID, error) {
	text, err := root.ReadFile(file, xmlFileLimit)
	if err != nil {
		return UUID{}, err
	}
	document, err := decode[struct {
		Defined string `xml:"uuid"`
		Running string `xml:"domain>uuid"`
	}](string(text))
	if err != nil {
		return UUID{}, err
	}
	return ParseUUID(document.Defined + document.Running)
}

// Starting reports whether libvirt is still setting a domain up. It reads the status file under the daemon's root,
// and so needs no connection and no lock.
func Starting(root *host.Host, name string) bool {
	f, err := root.Open(path.Join(StateDir, name+".xml"))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	for decoder := xml.NewDecoder(io.LimitReader(f, xmlFileLimit)); ; {
		token, err := decoder.Token()
		if err != nil {
			return false
		}
		if status, ok := token.(xml.StartElement); ok {
			return slices.Contains(status.Attr, xml.Attr{Name: xml.Name{Local: "reason"}, Value: ReasonStarting})
		}
	}
}
