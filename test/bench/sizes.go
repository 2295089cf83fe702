package main

import (
	"time"

	"github.com/decant/decant/test/lab"
)

// sizes are the parameters of all the benchmarks. docs/design/benchmarks.md repeats the values of fullSizes.
type sizes struct {
	timeout time.Duration // for one measured upgrade, including the start of its lab
	repeats int           // the default of the flag -repeats

	brokers, replicationFactor int
	brokersAtOnce              int // in the benchmarks that upgrade several brokers at a time
	bytesPerBroker             int64
	moveTime                   time.Duration // about how long it takes to empty one Kafka broker
	idleLatencyWindow          time.Duration // how long latency is sampled before the upgrade
	brokerMachineTime          time.Duration // how long a reboot keeps a broker's machine off

	brokerlessPool poolSizes
	podStartTime   time.Duration

	idleRowMoveTime time.Duration // about how long it takes to empty the broker in the benchmark "idle"

	smallPool, largePool poolSizes // the pools that the benchmark "scale" compares

	otherPods int // the number of unrelated pods in the benchmark "pods"

	link           lab.Rate      // the rate of each broker's card, in the benchmarks that have links
	linkTime       time.Duration // each broker there has as much data as its link carries in this time
	idleLoadWindow time.Duration // how long the clients there take for more than minWrites writes
	peakAfter      time.Duration // how long after the move's start the load doubles, in the benchmark "changing"
	recoveryTime   time.Duration // how long latency may take to recover there; the peak then lasts for one more idleLoadWindow

	smallPartitions int // the number of partitions in the benchmark "small-partitions"
}

type poolSizes struct {
	nodes, nodesAtOnce int
	machineTime        time.Duration // how long a reboot keeps a machine off
}

var fullSizes = sizes{
	timeout: 30 * time.Minute,
	repeats: 3,

	brokers: 6, replicationFactor: 3, brokersAtOnce: 3,
	bytesPerBroker:    12 << 20,
	moveTime:          40 * time.Second,
	idleLatencyWindow: 10 * time.Second,
	brokerMachineTime: 5 * time.Second,

	brokerlessPool: poolSizes{nodes: 50, nodesAtOnce: 10, machineTime: 5 * time.Second},
	podStartTime:   500 * time.Millisecond,

	idleRowMoveTime: 100 * time.Second,

	smallPool: poolSizes{nodes: 100, nodesAtOnce: 25, machineTime: 5 * time.Second},
	largePool: poolSizes{nodes: 1000, nodesAtOnce: 25, machineTime: 5 * time.Second},

	otherPods: 50_000,

	link:           8 << 20,
	linkTime:       time.Minute,
	idleLoadWindow: 55 * time.Second,
	peakAfter:      15 * time.Second,
	recoveryTime:   30 * time.Second,

	smallPartitions: 5000,
}

var smokeSizes = sizes{
	timeout: 10 * time.Minute,
	repeats: 1,

	brokers: 2, replicationFactor: 1, brokersAtOnce: 1,
	bytesPerBroker:    1 << 20,
	moveTime:          time.Second,
	idleLatencyWindow: time.Second,
	brokerMachineTime: time.Second,

	brokerlessPool: poolSizes{nodes: 4, nodesAtOnce: 2, machineTime: 500 * time.Millisecond},
	podStartTime:   200 * time.Millisecond,

	idleRowMoveTime: 3 * time.Second,

	smallPool: poolSizes{nodes: 3, nodesAtOnce: 3, machineTime: 500 * time.Millisecond},
	largePool: poolSizes{nodes: 6, nodesAtOnce: 3, machineTime: 500 * time.Millisecond},

	otherPods: 200,

	link:           8 << 20,
	linkTime:       4 * time.Second,
	idleLoadWindow: time.Second,
	peakAfter:      time.Second,
	recoveryTime:   time.Second,

	smallPartitions: 100,
}
