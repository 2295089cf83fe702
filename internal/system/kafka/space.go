package kafka

import (
	"slices"

	"github.com/decant/decant/internal/observed"
)

// logDir is one of a broker's log directories. Kafka reports the size and the free space of its whole file system.
type logDir struct {
	path        string
	total, free int64
	// stored is the total size of the logs in the directory.
	stored   int64
	cordoned bool
}

// isSeparateFrom reports whether the figures prove that two directories are on different file systems.
func (d logDir) isSeparateFrom(other logDir) bool {
	// Kafka measures the directories one after the other while it writes, so small differences prove nothing.
	slack := d.total / 1000
	return d.total != other.total || max(d.free-other.free, other.free-d.free) > slack || d.stored+other.stored > d.total-d.free+slack
}

// space returns a broker's usable capacity, or nil if the broker does not report it. Kafka places a new replica in the
// uncordoned directory with the fewest logs, whatever its size. Each directory therefore gets an equal share, and the
// broker is full when the first file system is full.
func (v *view) space(id int32) *observed.Disk {
	dirs := v.disks[id].dirs
	if len(dirs) == 0 || slices.ContainsFunc(dirs, func(d logDir) bool { return d.total <= 0 }) {
		return nil
	}
	var open []int
	for i, dir := range dirs {
		if !dir.cordoned || v.disks[id].isCordoned() {
			open = append(open, i)
		}
	}
	var space *observed.Disk
	for _, i := range open {
		sharing := slices.DeleteFunc(slices.Clone(open), func(j int) bool { return j != i && v.areSeparate(dirs, i, j) })
		scale := func(bytes int64) int64 {
			return int64(min(float64(bytes)*float64(len(open))/float64(len(sharing)), 1<<62))
		}
		if total, free := scale(dirs[i].total), scale(dirs[i].free); space == nil {
			space = &observed.Disk{Total: total, Free: free}
		} else {
			space.Total, space.Free = min(space.Total, total), min(space.Free, free)
		}
	}
	return space
}

// areSeparate reports whether the directories i and j are on different file systems. It also compares the brokers whose
// directories have the same sizes, because two identical empty disks look like one.
func (v *view) areSeparate(dirs []logDir, i, j int) bool {
	for _, peer := range sortedByKey(v.disks) {
		if slices.EqualFunc(peer.dirs, dirs, func(a, b logDir) bool { return a.total == b.total }) && peer.dirs[i].isSeparateFrom(peer.dirs[j]) {
			return true
		}
	}
	return false
}
