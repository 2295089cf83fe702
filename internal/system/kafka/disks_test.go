package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/observed"
)

func TestTheSpaceOfSeveralLogDirectories(t *testing.T) {
	const k = 1000
	empty, filled := logDir{totalBytes: 100 * k, freeBytes: 100 * k}, logDir{totalBytes: 100 * k, freeBytes: 40 * k, logBytes: 55 * k}
	halves := logDir{totalBytes: 100 * k, freeBytes: 40 * k, logBytes: 30 * k}
	for name, c := range map[string]struct {
		dirs, peer []logDir
		want       *observed.Disk
	}{
		"one":                            {dirs: []logDir{filled}, want: &observed.Disk{Total: 100 * k, Free: 40 * k}},
		"no size is reported":            {dirs: []logDir{filled, {totalBytes: -1, freeBytes: -1}}},
		"two on one file system":         {dirs: []logDir{halves, halves}, want: &observed.Disk{Total: 100 * k, Free: 40 * k}},
		"the same, measured under load":  {dirs: []logDir{halves, {totalBytes: 100 * k, freeBytes: 40*k - 50, logBytes: 30*k + 90}}, want: &observed.Disk{Total: 100 * k, Free: 40*k - 50}},
		"two equal disks, equally full":  {dirs: []logDir{filled, filled}, want: &observed.Disk{Total: 200 * k, Free: 80 * k}},
		"two equal disks, one is fuller": {dirs: []logDir{filled, empty}, want: &observed.Disk{Total: 200 * k, Free: 80 * k}},
		"a small disk and a large one":   {dirs: []logDir{empty, {totalBytes: 900 * k, freeBytes: 900 * k}}, want: &observed.Disk{Total: 200 * k, Free: 200 * k}},
		"two share one disk of two":      {dirs: []logDir{halves, halves, {totalBytes: 900 * k, freeBytes: 900 * k}}, want: &observed.Disk{Total: 150 * k, Free: 60 * k}},
		"the full one is cordoned":       {dirs: []logDir{{totalBytes: 10 * k, isCordoned: true}, empty}, want: &observed.Disk{Total: 100 * k, Free: 100 * k}},
		"all are cordoned":               {dirs: []logDir{{totalBytes: 10 * k, freeBytes: k, isCordoned: true}}, want: &observed.Disk{Total: 10 * k, Free: k}},
		"empty, and a peer has two":      {dirs: []logDir{empty, empty}, peer: []logDir{filled, filled}, want: &observed.Disk{Total: 200 * k, Free: 200 * k}},
		"empty, and a peer has only one": {dirs: []logDir{empty, empty}, peer: []logDir{halves, halves}, want: &observed.Disk{Total: 100 * k, Free: 100 * k}},
		"empty, and its peer differs":    {dirs: []logDir{empty, empty}, peer: []logDir{filled, {totalBytes: k}}, want: &observed.Disk{Total: 100 * k, Free: 100 * k}},
	} {
		v := viewOf([]int32{0, 1})
		v.disks[0], v.disks[1] = disk{dirs: c.dirs}, disk{dirs: c.peer}
		assert.Equal(t, c.want, v.usableSpace(0), name)
	}
}
