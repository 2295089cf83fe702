// Package plan makes every decision of an upgrade, as pure functions of a [Snapshot].
// A dry run and a real run call the same ones.
//
// # Where to start
//
// [Decide] plans a whole upgrade. It judges each node with [DecideNode], and then plays the waves
// out on a copy of the clusters to forecast bytes, machines and time. A real run calls [NextWave]
// on fresh state before each wave. [Evacuate] and [HandBack] place replicas.
//
// Hours can pass between a plan and a step, so each step is checked again just before it is taken:
// see [Snapshot.MayDecommission], [Snapshot.MayStop], [Snapshot.Vacated] and [Snapshot.ReturnOf].
// A check returns blockers, and none means that the step may go ahead.
//
// [Snapshot.ConsentFor] and [FailoverOf] decide for the guard.
//
// # Words
//
//   - A member is a broker, a voter of a metadata quorum, or both.
//   - To pin is to record an identity from the live system, so that no later step acts on a name alone.
//   - A wave is the nodes that go together. Their members are each other's mates, and a mate is
//     excused: its absence does not count against its cluster's health.
//   - A resident is a member that runs on a node, or has its disk there. An anchor is any pod that
//     can run only on the node that has its disk.
//   - A surge broker is added for a while to make room. A successor takes a broker's place for good.
//   - A broker's share is the replicas that it held at first, and its heir is the empty broker that
//     takes them. A loan records one partition's move, and a bequest one broker's, for the hand-back.
//   - A ghost is a member that its cluster still lists, and that no pod is known to be.
//   - A rival is another controller that acts on the same nodes or brokers.
//   - The pool is the nodes to upgrade. A node pool is Strimzi's KafkaNodePool.
package plan
