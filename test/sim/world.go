package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/cloud"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
)

// world is the simulated systems that Decant acts on: Kubernetes, the cloud and the broker cluster.
type world struct {
	kube    *kubernetes.Cluster
	cloud   *cloud.Cloud
	cluster *brokers.Cluster
	// topicCreatedAt has the creation time of each topic and partition that was created during the run.
	topicCreatedAt map[string]time.Time
	// replicationFactors has the replication factor of each topic that gained a partition during the run.
	replicationFactors map[string]int
	obstacles          []check.Obstacle
	// powerCycledNodes lists the nodes that lost power in a run whose request expects no particular kubelet version.
	// They count as upgraded, because Decant then takes any reboot for an upgrade.
	powerCycledNodes []string
}

// newWorld builds the scenario's topology, and returns once the broker cluster is healthy.
func newWorld(s Scenario) *world {
	w := &world{topicCreatedAt: map[string]time.Time{}, replicationFactors: map[string]int{}}
	w.cluster = brokers.New(brokers.Options{
		Kind: s.System, Namespace: namespace, Name: brokerSet, Brokers: s.Brokers, Racks: s.Racks > 1,
		CopyRate: s.CopyRate, VoterPlacement: s.VoterPlacement, OldChart: s.OldChart, OldRedpanda: s.OldRedpanda, NewKafka: s.NewKafka,
	})
	w.kube = kubernetes.New(func(pod *corev1.Pod, zone string, disk *wire.Disk) wire.Process {
		if s.RackByOrdinal {
			zone = fmt.Sprint("rack-", int(inventory.OrdinalOf(pod.Name))%s.Racks)
		}
		return w.cluster.Start(pod, zone, disk)
	})
	w.kube.SkipsPVCRecreation = s.OldKubernetes
	w.cloud = cloud.New(w.kube, cloud.Options{
		Reboots: s.Request.Provider == ProviderReboot, Version: NewVersion, BootDelay: 20 * time.Second,
		RemovalDelay: 10 * time.Second, DeletesNodes: s.CloudDeletesNodes,
	})
	hosts := w.addMachines("old", "old", "broker", oldVersion, s.Brokers, s.Racks)
	plain := w.addMachines("plain", "old", "plain", oldVersion, s.PlainNodes, s.Racks)
	w.addMachines("new", "new", "broker", NewVersion, s.SpareNodes, s.Racks)

	storage := kubernetes.Local
	if s.NetworkDisks {
		storage = kubernetes.Network
	}
	var selector map[string]string
	if s.DedicatedNodes {
		selector = map[string]string{"role": "broker"}
	}
	maxUnavailable := new(int32(1))
	if s.NoPDB {
		maxUnavailable = nil
	}
	addSet := func(name string, labels map[string]string, replicas int) {
		w.kube.AddStatefulSet(kubernetes.StatefulSet{Storage: storage, DiskBytes: s.DiskBytes, Workload: kubernetes.Workload{
			Namespace: namespace, Name: name, Labels: labels, Replicas: int32(replicas), Nodes: hosts, NodeSelector: selector,
			AntiAffinity: !s.NoAntiAffinity, MaxUnavailable: maxUnavailable,
		}})
	}
	addSet(brokerSet, w.cluster.Labels(), s.Brokers)
	if s.VoterPlacement == brokers.SeparateVoters {
		addSet(controllerSet, w.cluster.ControllerLabels(), 3)
	}
	if len(plain) > 0 {
		w.kube.AddWorkload(kubernetes.Workload{Namespace: "shop", Name: "web", Replicas: int32(len(plain) + 1), Nodes: plain, MaxUnavailable: new(int32(1))})
	}
	w.addDatabase(s.Database)
	w.stepFor(20 * time.Second)
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		if err := w.cluster.Redpanda.SetProperty(name, s.Properties[name]); err != nil {
			panic(fmt.Sprintf("property %s: %v", name, err))
		}
	}
	for _, topic := range s.Topics {
		if err := w.cluster.CreateTopic(topic); err != nil {
			panic(fmt.Sprintf("topic %s does not fit the topology: %v", topic.Name, err))
		}
	}
	w.stepFor(15 * time.Second) // until every broker reports the topics
	return w
}

func (w *world) addMachines(prefix, pool, role, version string, count, racks int) (names []string) {
	for i := range count {
		name := fmt.Sprint(prefix, "-", i)
		w.kube.AddMachine(kubernetes.MachineSpec{
			Name: name, Zone: fmt.Sprint("rack-", i%cmp.Or(racks, 1)), Labels: map[string]string{"pool": pool, "role": role}, Version: version,
		})
		names = append(names, name)
	}
	return names
}

func (w *world) step() {
	w.cloud.Step()
	w.kube.Step()
	w.cluster.Step()
}

// stepFor lets simulated time pass. It may be called only before the timeline runs.
func (w *world) stepFor(duration time.Duration) {
	for range duration / time.Second {
		time.Sleep(time.Second)
		w.step()
	}
}

// podsOn returns the names of the broker and voter pods on a node, or on all nodes if node is "".
func (w *world) podsOn(node string) []string {
	var names []string
	for _, pod := range w.kube.Pods() {
		if pod.Namespace == namespace && pod.Spec.NodeName != "" && (node == "" || pod.Spec.NodeName == node) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// existingMachines returns the names of the machines that have not been destroyed.
func (w *world) existingMachines() []string {
	var names []string
	for _, machine := range w.kube.Machines() {
		if machine.Power() != kubernetes.Destroyed && !slices.Contains(names, machine.Name) {
			names = append(names, machine.Name)
		}
	}
	return names
}

func (w *world) machinesByZone() map[string]int {
	counts := map[string]int{}
	for _, name := range w.existingMachines() {
		counts[w.kube.Machine(name).Zone]++
	}
	return counts
}
