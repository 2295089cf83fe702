package progress

import (
	"time"

	"github.com/decant/decant/upgrade"
)

const (
	// rateWindow is long enough to smooth a throttle's bursts.
	rateWindow = 2 * time.Minute
	// shortestWindow is the least to take a rate from. Until then, as after a restart, the whole move's average serves.
	shortestWindow = 10 * time.Second
	// MaxSeconds keeps a crawl from overflowing a Duration.
	MaxSeconds = 10 * 365 * 24 * 60 * 60
)

// Meter turns successive readings of what is left of a move into progress.
type Meter struct {
	progress upgrade.Progress
	// lowestBytes is the least that was left since the count of replicas last changed.
	// Writes that outpace the copy make the figure swing without ever beating it.
	lowestBytes upgrade.Bytes
	window      []reading
}

type reading struct {
	at    time.Time
	bytes upgrade.Bytes
}

// ResumeMeter goes on from the progress that an earlier attempt reported, which may be nil.
func ResumeMeter(earlier *upgrade.Progress) *Meter {
	if earlier == nil {
		return &Meter{}
	}
	return &Meter{progress: *earlier, lowestBytes: earlier.BytesLeft}
}

// Update takes one reading.
func (m *Meter) Update(now time.Time, replicasLeft int, bytesLeft upgrade.Bytes) upgrade.Progress {
	p := &m.progress
	if p.StartedAt.IsZero() {
		p.StartedAt, p.AdvancedAt = now, now
	}
	if replicasLeft != p.ReplicasLeft || bytesLeft < m.lowestBytes {
		p.AdvancedAt, m.lowestBytes = now, bytesLeft
	}
	if replicasLeft > p.ReplicasLeft {
		p.ReplicasTotal += replicasLeft - p.ReplicasLeft
		p.BytesTotal += max(0, bytesLeft-p.BytesLeft)
		m.window = nil
	}
	p.ReplicasLeft, p.BytesLeft, p.BytesTotal = replicasLeft, bytesLeft, max(p.BytesTotal, bytesLeft)

	m.window = append(m.window, reading{now, bytesLeft})
	for len(m.window) > 2 && now.Sub(m.window[0].at) > rateWindow {
		m.window = m.window[1:]
	}
	oldest := m.window[0]
	if now.Sub(oldest.at) < shortestWindow {
		oldest = reading{p.StartedAt, p.BytesTotal}
	}
	if now.After(oldest.at) {
		p.BytesPerSecond = upgrade.Bytes(float64(max(0, oldest.bytes-bytesLeft)) / now.Sub(oldest.at).Seconds())
	}
	p.TimeRemaining = nil
	if p.BytesPerSecond > 0 {
		seconds := min(MaxSeconds, (bytesLeft+p.BytesPerSecond-1)/p.BytesPerSecond)
		p.TimeRemaining = new(upgrade.Duration(time.Duration(seconds) * time.Second))
	}
	return *p
}
