package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/decant/decant/test/lab/link"
)

// usage is what a lab has used up to some time.
type usage struct {
	at    time.Time
	cpu   time.Duration
	links map[string]link.Usage
}

func (tb *testbed) usage() usage {
	return usage{at: time.Now(), cpu: processorTime(), links: tb.Kafka.LinkUsage()}
}

// processorTime returns the processor time of this process and of its running children, which are the lab's servers
// and Decant.
func processorTime() (total time.Duration) {
	const (
		tick = 10 * time.Millisecond // the unit of /proc/PID/stat on every architecture
		// The indexes of the fields that follow the program's name.
		parent, userTime, systemTime = 1, 11, 12
	)
	self := strconv.Itoa(os.Getpid())
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // fails only for a bad pattern
	for _, file := range files {
		data, _ := os.ReadFile(file) // the process may have exited
		stat := string(data)
		fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:])
		if len(fields) <= systemTime || fields[parent] != self && !strings.HasPrefix(stat, self+" ") {
			continue
		}
		for _, field := range fields[userTime : systemTime+1] {
			ticks, _ := strconv.Atoi(field) // the kernel writes numbers
			total += time.Duration(ticks) * tick
		}
	}
	return total
}
