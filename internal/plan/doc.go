// Package plan decides what an upgrade does and in which order: what happens to each node, which nodes form a wave, how
// many brokers to add, and how long it takes. Its functions are pure functions of an [observed.Snapshot], and a dry run
// and a real run call the same ones. The checks just before each dangerous step are in package safety.
//
// # Where to start
//
//   - [Decide] plans a whole upgrade. It decides on every node, and then simulates the waves (forecast.go).
//   - [DecideNode] decides what happens to one node and its members, and finds what blocks it.
//   - [NextWave] chooses the next nodes and the brokers to add for them. A real run calls it before each wave.
//
// In this package, "the pool" means the nodes to upgrade, and not a Strimzi KafkaNodePool.
package plan
