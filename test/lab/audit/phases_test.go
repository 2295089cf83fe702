package audit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func second(s float64) time.Time {
	return time.Unix(100, 0).Add(time.Duration(s * float64(time.Second)))
}

// onePartition returns a snapshot of a partition whose first in-sync replica is its leader.
func onePartition(running, assigned, inSync []int) Snapshot {
	snapshot := Snapshot{Brokers: running, Replicas: map[int][]string{}, Partitions: map[string]ReplicaState{"t/0": {InSync: inSync, Leader: inSync[0]}}}
	for _, broker := range assigned {
		snapshot.Replicas[broker] = []string{"t/0"}
	}
	return snapshot
}

func TestEachWriteCountsForThePhaseInWhichItBegan(t *testing.T) {
	all := []int{0, 1, 2}
	auditor := New(nil, nil, &Traffic{})
	tracker := auditor.phases
	for s := range 60 {
		snapshot := onePartition(all, []int{0, 1}, []int{0, 1})
		switch {
		case s >= 50:
			snapshot = onePartition([]int{2}, []int{2, 1}, []int{2})
		case s >= 40:
			snapshot = onePartition(all, []int{2, 1}, []int{2, 1})
		case s >= 20:
			snapshot = onePartition(all, all, []int{0, 1})
		}
		tracker.observe(snapshot, second(float64(s)))
	}
	tracker.beginStart("broker-2", second(5))
	tracker.beginStart("broker-3", second(7))
	tracker.endStart("broker-3", second(8))
	tracker.endStart("broker-2", second(10))
	tracker.beginStart("broker-4", second(25))
	tracker.endStart("broker-4", second(26))
	tracker.endStart("broker-4", second(30)) // the probe passes again

	timeline := tracker.current(second(70))
	for at, want := range map[float64]Phase{
		4: Idle, 5: Starting, 9: Starting, 10: Idle, 18.5: Idle, 19.5: Moving, 25.5: Starting, 28: Moving, 38.5: Moving,
		38.9: LeaderChange, 40.9: LeaderChange, 41: Idle, 50: BrokerDown, 65: BrokerDown,
	} {
		assert.Equal(t, want, timeline.PhaseAt(second(at)), "at %v s", at)
	}

	for at, milliseconds := range map[float64]int{1: 1, 2: 2, 6: 30, 22: 400, 40: 5000} {
		auditor.traffic.log.writes = append(auditor.traffic.log.writes, timedWrite{began: second(at), took: time.Duration(milliseconds) * time.Millisecond})
	}
	var got, total Report
	auditor.reportLatency(&got)
	total.Add(got)
	assert.Equal(t, Report{
		ProduceP99: "5s", ProduceP99Idle: "2ms", ProduceP99Starting: "30ms", ProduceP99Moving: "400ms", ProduceP99LeaderChange: "5s",
		ProduceWrites: map[Phase]int{Idle: 2, Starting: 1, Moving: 1, LeaderChange: 1},
	}, total)
}
