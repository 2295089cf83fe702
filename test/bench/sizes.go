package main

import "time"

// sizes are the parameters of all the benchmarks. docs/design/benchmarks.md repeats the values of fullSizes.
type sizes struct {
	timeout time.Duration // for one measured upgrade, including the start of its lab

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
}

type poolSizes struct {
	nodes, nodesAtOnce int
	machineTime        time.Duration // how long a reboot keeps a machine off
}

var fullSizes = sizes{
	timeout: 20 * time.Minute,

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
}

var smokeSizes = sizes{
	timeout: 3 * time.Minute,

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
}
