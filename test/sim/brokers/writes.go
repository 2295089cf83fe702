package brokers

import "errors"

// Actor is who makes a change.
type Actor string

// The actors. ChartHook is the postStart or preStop hook of a pod from Redpanda's Helm chart, and Balancer is
// Redpanda's partition balancer.
const (
	Decant    Actor = "decant"
	Person    Actor = "person"
	ChartHook Actor = "hook"
	Balancer  Actor = "balancer"
)

// Verb is a kind of write. Its value seeds the random stream of a request, so rewording the value changes what each
// seed does.
type Verb string

// The verbs.
const (
	Decommission         Verb = "decommission"
	Recommission         Verb = "recommission"
	Reassign             Verb = "reassign"
	CancelMove           Verb = "cancel the move of"
	Unregister           Verb = "unregister"
	EnterMaintenance     Verb = "enter maintenance"
	LeaveMaintenance     Verb = "leave maintenance"
	Throttle             Verb = "throttle"
	SetThrottledReplicas Verb = "list as throttled"
)

// Write is a change that the cluster has accepted, and is about to make.
type Write struct {
	Verb Verb
	// Broker is NoBroker for a write to a partition or to the whole cluster.
	Broker int32
	// Partition is set for a write that starts or cancels a move. From has the partition's current replicas, and To has
	// the replicas that it will end up with.
	Partition PartitionID
	From, To  []int32
	// Undoes is the actor whose move this write replaces or cancels, if any.
	Undoes Actor
}

// The errors with which a write can fail.
var (
	ErrNoController = errors.New("the cluster has no controller")
	ErrNotFound     = errors.New("no such broker, topic or move")
	ErrRefused      = errors.New("the cluster refuses the change")
)

// Topic describes a topic to create.
type Topic struct {
	Name                 string
	Partitions, Replicas int
	// MinInSync applies only to Kafka. The default is one less than Replicas, and at least 1.
	MinInSync int
	// Bytes is the size of each partition, which it reaches with its first write. The default is 1 MiB.
	Bytes int64
	// UploadedBytes applies only to Redpanda. It is the part of Bytes that is also in tiered storage.
	UploadedBytes int64
}
