package sim

import (
	"time"
)

// This file decides when a run counts as hung.

const (
	// maxStall is how long a run may go without progress while no fault is active. After that time no more faults are
	// injected, and after 2.5 times as long the run counts as hung.
	maxStall = 8 * time.Minute
	// Once person.idleTime exceeds maxIdleUnderFaults, no more faults are injected. Once it exceeds maxIdle, the run
	// counts as hung. These limits catch a run that keeps repeating its steps.
	maxIdleUnderFaults, maxIdle = time.Hour, 3 * time.Hour
	// A run also counts as hung once it has moved maxCopyFactor times as many bytes as the cluster stores.
	maxCopyFactor = 30
)

// stopIfStalled stops the injection of faults if the run makes no progress, and ends the run if it still makes none.
func (p *person) stopIfStalled() {
	if moved := p.cluster.BytesMoved(); moved > p.bytesMoved || p.activeFaults > 0 {
		p.bytesMoved, p.lastBusyAt = moved, time.Now()
	} else {
		p.idleTime += statusPollInterval
	}
	stalled := min(time.Since(p.lastEventAt), time.Since(p.lastBusyAt)) / time.Duration(p.TimeScale)
	switch {
	case !p.faultsStopped && (stalled > maxStall || p.idleTime > maxIdleUnderFaults):
		p.faultsStopped = true
		p.trace("stalled", "no more faults are injected")
	case stalled > maxStall*5/2 || p.idleTime > maxIdle || p.bytesMoved > maxCopyFactor*p.cluster.BytesStored():
		p.server.Stop()
	}
}
