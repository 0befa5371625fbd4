package images

import (
	"os"
	"testing"
	"time"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/fixture"
)

func TestTheStoreNamesBrokenLinksAndIdleDownloads(t *testing.T) {
	const store = "/var/lib/virtlet/images/"
	h := fixture.New(t, "virtlet", fixture.Files{
		store + "data/0f": "disk", store + "data/part_1": "d", store + "links/team%os": "-> ../data/0f",
	})
	h.Inspect(imageStore(h.Env)).Want(check.StatusOK, "", "images: 1")

	earlier := time.Now().Add(-2 * time.Hour)
	if err := os.Chtimes(h.Path(store+"data/part_1"), earlier, earlier); err != nil {
		t.Fatal(err)
	}
	h.Inspect(imageStore(h.Env)).Want(check.StatusWarn, "DownloadAbandoned", "part_1")
	h.Configure("checks: {images.store: {abandoned-after: 3h}}")
	h.Inspect(imageStore(h.Env)).Want(check.StatusOK, "")

	h.Remove(store + "data/0f")
	h.Inspect(imageStore(h.Env)).Want(check.StatusWarn, "ImageLinkBroken", "team/os")
}
