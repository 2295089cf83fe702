package pacing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/observed"
)

// Clients write 1,000 records between two readings, which are 10 s apart.
func TestOnlyAGroupThatTheCopyingMayBeHoldingBackIsASymptom(t *testing.T) {
	for name, c := range map[string]struct {
		committed []int64
		symptoms  string
	}{
		"keeps up, and commits late":     {[]int64{0, 500, 1900, 2400}, "...."},
		"falls behind, and recovers":     {[]int64{0, 1000, 1200, 1400, 1600, 1800, 4500}, ".....!."},
		"has members that commit rarely": {[]int64{-1000, -500, -100, 2000, 2400, 2900, 5000}, "......."},
		"has stopped":                    {[]int64{0, 1000, 1000, 1000, 1000, 1000}, "......"},
		"was always behind":              {[]int64{-9000, -8900, -8800, -8700}, "...."},
		"does not recover":               {[]int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, "....!!!!!!!!!!.."},
	} {
		var consumers Consumers
		symptoms, start := "", time.Now()
		for i, committed := range c.committed {
			group := observed.ConsumerGroup{Name: "billing", Partitions: 3, Committed: committed, End: int64(1000 * i)}
			if consumers.Symptom(start.Add(time.Duration(i)*10*time.Second), []observed.ConsumerGroup{group}) == "" {
				symptoms += "."
			} else {
				symptoms += "!"
			}
		}
		assert.Equal(t, c.symptoms, symptoms, name)
	}
}
