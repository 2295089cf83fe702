// Package redpanda simulates a Redpanda cluster as the official Helm chart installs it. It renders the chart's
// Kubernetes objects, serves the Admin API of package model on each pod's address, and drives the model with a real
// clock.
//
// # Usage
//
//	sim, err := redpanda.New(redpanda.Options{MoveTime: 5 * time.Second})
//	defer sim.Close()
//
//	// Create the objects in Namespace, which must exist, and then the StatefulSet.
//	statefulSet, objects := sim.Chart()
//
//	// For each pod of the StatefulSet, the kubelet calls:
//	broker, err := sim.Start(redpanda.Pod{Name: "broker-0", IP: ip, DataDir: dir, Rack: zone})
//	broker.Ready()   // poll it for the pod's Ready condition
//	broker.Stop(ctx) // the pod is deleted; ctx carries the grace period
//	broker.Kill()    // the machine dies
//
// The lab's kubelet makes these calls through [Simulator.Images], after it has run the pod's init containers.
//
// DataDir is the directory behind the pod's volume [DataVolumeName]. It stores the broker's identity, so kill a broker
// before erasing its directory. The cluster forms once all the initial pods have started, and [Simulator.Healthy] then
// becomes true.
//
// An auditor reads the cluster's actual state with [ReadIdentity] and the methods in groundtruth.go, such as
// [Simulator.Members] and [Simulator.RaftGroups]. Tests inject faults with [Simulator.Intercept] and the methods in
// controls.go.
//
// Everything exported is safe for concurrent use.
//
// # Time
//
// Redpanda's timers count simulated seconds, each of which takes [Options.SimulatedSecond] of real time. That shortens
// the delays but keeps their effects. A change of the metadata reaches the other brokers later than the controller,
// health reports are cached, and a decommissioned broker stays a member for a moment after it has become empty.
package redpanda
