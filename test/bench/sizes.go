package main

import "time"

// sizes are the dimensions of every row. docs/benchmarks.md repeats the full ones.
type sizes struct {
	patience time.Duration // bounds one contestant, with its lab

	brokers, replicationFactor int
	together                   int // brokers at a time, in the rows that take several
	bytesPerBroker             int64
	moveTime                   time.Duration
	quietTime                  time.Duration // over which the idle cluster's latency is taken
	brokerMachineTime          time.Duration

	plain    plainSizes
	podStart time.Duration

	longMove time.Duration

	smallPool, largePool plainSizes

	otherPods int
}

type plainSizes struct {
	nodes, together int
	machineTime     time.Duration
}

var fullSizes = sizes{
	patience: 20 * time.Minute,

	brokers: 6, replicationFactor: 3, together: 3,
	bytesPerBroker:    12 << 20,
	moveTime:          40 * time.Second,
	quietTime:         10 * time.Second,
	brokerMachineTime: 5 * time.Second,

	plain:    plainSizes{nodes: 50, together: 10, machineTime: 5 * time.Second},
	podStart: 500 * time.Millisecond,

	longMove: 100 * time.Second,

	smallPool: plainSizes{nodes: 100, together: 25, machineTime: 5 * time.Second},
	largePool: plainSizes{nodes: 1000, together: 25, machineTime: 5 * time.Second},

	otherPods: 50_000,
}

var smokeSizes = sizes{
	patience: 3 * time.Minute,

	brokers: 2, replicationFactor: 1, together: 1,
	bytesPerBroker:    1 << 20,
	moveTime:          time.Second,
	quietTime:         time.Second,
	brokerMachineTime: time.Second,

	plain:    plainSizes{nodes: 4, together: 2, machineTime: 500 * time.Millisecond},
	podStart: 200 * time.Millisecond,

	longMove: 3 * time.Second,

	smallPool: plainSizes{nodes: 3, together: 3, machineTime: 500 * time.Millisecond},
	largePool: plainSizes{nodes: 6, together: 3, machineTime: 500 * time.Millisecond},

	otherPods: 200,
}
