// Package progress estimates the rate of a replica move and its remaining time.
package progress

import (
	"time"

	"github.com/decant/decant/upgrade"
)

const (
	// rateWindow is the time over which the rate is averaged. It is long enough to smooth the bursts of a throttled
	// move.
	rateWindow = 2 * time.Minute
	// minRateWindow is the shortest time over which to measure a rate. While the readings span less time, as just after
	// a worker's restart, the rate is the average of the whole move.
	minRateWindow = 10 * time.Second
	// MaxSeconds caps the estimated remaining time, so that a very slow move cannot overflow a time.Duration.
	MaxSeconds = 10 * 365 * 24 * 60 * 60
)

// Meter computes the progress of a move from successive readings of the replicas and bytes that are left.
type Meter struct {
	progress upgrade.Progress
	// lowestBytes is the lowest reading of the bytes left since the number of replicas left last changed. Only a
	// reading below lowestBytes counts as progress, because the bytes left also rise when clients write faster than the
	// replicas are copied.
	lowestBytes upgrade.Bytes
	readings    []reading
}

type reading struct {
	at    time.Time
	bytes upgrade.Bytes
}

// ResumeMeter returns a Meter that continues from the progress that an earlier attempt of the activity reported. If
// earlier is nil, the Meter starts from zero.
func ResumeMeter(earlier *upgrade.Progress) *Meter {
	if earlier == nil {
		return &Meter{}
	}
	return &Meter{progress: *earlier, lowestBytes: earlier.BytesLeft}
}

// Update adds a reading, and returns the progress so far.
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
		m.readings = nil
	}
	p.ReplicasLeft, p.BytesLeft, p.BytesTotal = replicasLeft, bytesLeft, max(p.BytesTotal, bytesLeft)

	m.readings = append(m.readings, reading{now, bytesLeft})
	for len(m.readings) > 2 && now.Sub(m.readings[0].at) > rateWindow {
		m.readings = m.readings[1:]
	}
	oldest := m.readings[0]
	if now.Sub(oldest.at) < minRateWindow {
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
