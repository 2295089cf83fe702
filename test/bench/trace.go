package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/decant/decant/upgrade"
)

// traceDelay is the number of seconds by which the trace lags, so that slow writes have finished when their second is
// printed.
const traceDelay = 4

const traceHeader = "   s  target in  busiest out  cores  left  moving | p50 ms  p99 ms  phase        | copy  throttle  seen ms  cause"

// traceLine is one second of a move.
type traceLine struct {
	from, to usage
	replicas map[int32]int
	progress *upgrade.Progress // nil unless Decant makes the move
}

// startTrace prints the trace in the background, until stop is called.
func (b *bench) startTrace(ctx context.Context, tb *testbed) (stop func(), _ error) {
	w, err := b.newMoveWatch(tb)
	if err != nil {
		return nil, err
	}
	w.first = w.usage()
	ctx, cancel := context.WithCancel(ctx)
	var printer sync.WaitGroup
	printer.Go(func() { w.printTrace(ctx) })
	return func() {
		cancel()
		printer.Wait()
		w.client.Close()
	}, nil
}

// printTrace prints a line for each second until ctx ends. Rates are in MiB/s. The first group of columns comes from
// the lab, the second from the clients, and the third from Decant's status.
func (w *moveWatch) printTrace(ctx context.Context) {
	fmt.Fprintln(os.Stderr, traceHeader)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var lines []traceLine
	for previous := w.first; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			for _, line := range lines {
				w.printLine(line)
			}
			return
		}
		line := traceLine{from: previous, to: w.usage()}
		line.replicas, _ = w.replicaCounts(ctx) // a gap in the trace is no reason to end the measurement
		if status, err := w.status(ctx); err == nil {
			line.progress = status.Progress
		}
		if previous, lines = line.to, append(lines, line); len(lines) > traceDelay {
			w.printLine(lines[0])
			lines = lines[1:]
		}
	}
}

func (w *moveWatch) printLine(line traceLine) {
	from, to := line.from, line.to
	seconds := to.at.Sub(from.at).Seconds()
	var busiest int64
	for pod, card := range to.links {
		busiest = max(busiest, card.Sent-from.links[pod].Sent)
	}
	received := to.links[targetPod].Received - from.links[targetPod].Received
	left, latency := line.replicas[sourceBroker], w.ProduceLatency(from.at, to.at)
	text := fmt.Sprintf("%4.0f  %9.1f  %11.1f  %5.2f  %4d  %6d | %6.0f  %6.0f  %-12s |",
		to.at.Sub(w.first.at).Seconds(), float64(received)/mebibyte/seconds, float64(busiest)/mebibyte/seconds, (to.cpu-from.cpu).Seconds()/seconds,
		left, max(0, left+line.replicas[targetBroker]-w.replicasToMove), milliseconds(latency.P50), milliseconds(latency.P99), w.Timeline().PhaseAt(from.at))
	if p := line.progress; p != nil {
		text += fmt.Sprintf(" %4.1f  %8.1f  %7.0f  %s",
			float64(p.BytesPerSecond)/mebibyte, float64(p.Throttle)/mebibyte, milliseconds(time.Duration(p.ResponseTime)), p.ThrottleCause)
	}
	fmt.Fprintln(os.Stderr, text)
}
