package audit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLatencyCoversOnlyItsInterval(t *testing.T) {
	var log writeLog
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	for i := 1; i <= 200; i++ {
		log.writes = append(log.writes, timedWrite{began: at(i), took: time.Duration(i), failed: i == 100})
	}
	assert.Equal(t, Latency{Acked: 99, Failed: 1, P50: 50, P99: 99, Max: 100}, log.Latency(at(1), at(101)))
	assert.Zero(t, log.Latency(at(300), at(400)))
}
