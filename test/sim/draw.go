package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/upgrade"
)

// balancingMode is the Redpanda property that controls the partition balancer.
const balancingMode = "partition_autobalancing_mode"

// commonFaults are the faults from which most incidents are drawn at random. Each entry is equally likely, so a fault
// that is listed twice happens twice as often.
var commonFaults = []Fault{
	FaultWorkerCrash, FaultWorkerRestart, FaultAPIOutage, FaultQuota, FaultLateDelete, FaultPodDeleted, FaultPodDeleted, FaultPodCrash,
	FaultKubeletDisconnected, FaultNodeIsolated, FaultPowerLoss, FaultNewTopic, FaultNewTopic, FaultFullDisk, FaultBrokerLag,
	FaultCordon, FaultUncordon, FaultThrottle, FaultPause,
}

// drawScenario returns the random scenario of a seed. The strings passed to random.For seed the random streams, so
// rewording one, even an odd one like "weather", changes what each seed does.
func drawScenario(seed uint64) Scenario { return drawScenarioWith(seed, 0.1) }

// drawScenarioWith is like drawScenario. chainShare is the probability that the scenario suits a chain through zones.
func drawScenarioWith(seed uint64, chainShare float64) Scenario {
	random := timeline.NewRandom(seed)
	s := Scenario{Seed: seed, Topology: drawTopology(random.For("topology")), FaultRates: drawFaultRates(random.For("weather"))}
	s.Request = drawRequest(random.For("request"), s.Topology)
	isChain := random.For("chain").Chance(chainShare)
	if isChain {
		drawChain(random.For("chain"), &s)
	}
	s.Incidents = drawIncidents(random.For("incidents"), s)
	if isChain {
		s.Incidents = append(s.Incidents, drawChainEnding(random.For("chain"), s)...)
	}
	drawDatabase(random.For("neighbour"), &s)
	s.NoAntiAffinity = random.For("anti-affinity").Chance(0.2)
	s.NoLateWriteWait = random.For("haste").Chance(0.25)
	return s
}

func drawTopology(rng timeline.Stream) Topology {
	t := Topology{
		System: timeline.Pick(rng, brokers.Kafka, brokers.Redpanda), Brokers: timeline.Pick(rng, 3, 3, 3, 4, 4, 5, 6), Racks: timeline.Pick(rng, 1, 1, 3),
		SpareNodes: timeline.Pick(rng, 0, 1, 1, 3), PlainNodes: timeline.Pick(rng, 0, 0, 0, 1, 2), NetworkDisks: rng.Chance(0.12),
		CopyRate: 40 << 20, OldChart: rng.Chance(0.3), OldKubernetes: rng.Chance(0.3), CloudDeletesNodes: rng.Chance(0.5),
	}
	if t.System == brokers.Kafka {
		t.VoterPlacement = timeline.Pick(rng, brokers.ExternalVoters, brokers.ExternalVoters, brokers.SeparateVoters, brokers.CombinedVoters)
	}
	factors := []int{3, timeline.Pick(rng, 3, 3, 1, 2, 5)}
	for i, factor := range factors {
		// Redpanda accepts only odd replication factors.
		if factor > t.Brokers || factor == 2 && t.System == brokers.Redpanda {
			factor = 3
		}
		t.Topics = append(t.Topics, brokers.Topic{
			Name: fmt.Sprint("topic-", i), Partitions: 2 + rng.IntN(t.Brokers-1), Replicas: factor, Bytes: (64 + rng.Int64N(448)) << 20,
		})
	}
	// Some scenarios have no PDB. A PDB often prevents an unsafe eviction by itself, which would hide a missing safety
	// check in Decant.
	t.NoPDB = rng.Chance(0.3)
	if t.System == brokers.Redpanda {
		t.OldRedpanda = rng.Chance(0.5)
		t.Properties = map[string]string{balancingMode: timeline.Pick(rng, "node_add", "node_add", "continuous", "off")}
	} else {
		t.NewKafka = rng.Chance(0.5)
	}
	return t
}

func drawRequest(rng timeline.Stream, t Topology) upgrade.Request {
	r := upgrade.Request{
		Disk:           timeline.Pick(rng, upgrade.DiskMove, upgrade.DiskMove, upgrade.DiskMove, upgrade.DiskKeep, upgrade.DiskKeep, upgrade.DiskRebuild),
		Provider:       timeline.Pick(rng, ProviderReplace, ProviderReplace, ProviderReboot, upgrade.ProviderExternal),
		Strategy:       timeline.Pick(rng, upgrade.StrategyEager, upgrade.StrategyLazy),
		MaxUnavailable: timeline.Pick(rng, "1", "1", "2", "50%", upgrade.Rack),
		EarlyCordon:    timeline.Pick(rng, upgrade.Auto, upgrade.Auto, upgrade.True, upgrade.False),
		Settle:         new(upgrade.Duration(timeline.Pick(rng, 0, 5*time.Second, 30*time.Second))),
		Canary:         timeline.Pick(rng, 0, 0, 0, 1),
	}
	if rng.Chance(0.5) {
		r.Expect = &upgrade.Expect{KubeletVersion: NewVersion}
	}
	if r.Disk == upgrade.DiskMove {
		r.Surge = timeline.Pick(rng, upgrade.Auto, upgrade.Auto, upgrade.Auto, upgrade.Auto, upgrade.Auto, "1", "2", upgrade.Never)
		r.Throttle = timeline.Pick[upgrade.Rate](rng, 0, 0, 20<<20, upgrade.ThrottleCluster)
	}
	if r.Disk == upgrade.DiskKeep && r.Provider == ProviderReplace && !t.NetworkDisks {
		r.Provider = ProviderReboot
	}
	r.DiskSurvives = r.Disk == upgrade.DiskKeep && r.Provider == upgrade.ProviderExternal
	if i := slices.IndexFunc(t.Topics, func(topic brokers.Topic) bool { return topic.Replicas == 1 }); i >= 0 {
		r.AllowOutage = []string{t.Topics[i].Name}
	}
	// Most requests name only a few nodes, because many short runs find more bugs than a few long ones.
	if rng.Chance(0.15) {
		r.Selector = "pool=old"
		return r
	}
	for _, i := range rng.Perm(t.Brokers)[:timeline.Pick(rng, 1, 1, 2)] {
		r.Nodes = append(r.Nodes, fmt.Sprint("old-", i))
	}
	for i := range t.PlainNodes {
		r.Nodes = append(r.Nodes, fmt.Sprint("plain-", i))
	}
	return r
}

// drawChain changes a scenario so that one surge broker can usually serve several zones. Few scenarios meet all the
// conditions for that by chance.
func drawChain(rng timeline.Stream, s *Scenario) {
	s.Racks, s.NetworkDisks, s.RackByOrdinal = 3, false, s.Brokers%3 == 0 && rng.Chance(0.05)
	if s.VoterPlacement != brokers.ExternalVoters && rng.Chance(0.8) {
		s.VoterPlacement = brokers.ExternalVoters
	}
	r := &s.Request
	r.Disk, r.Provider, r.Strategy, r.DiskSurvives = upgrade.DiskMove, ProviderReplace, upgrade.StrategyEager, false
	r.Surge, r.Canary = timeline.Pick(rng, upgrade.Auto, upgrade.Auto, "1"), timeline.Pick(rng, 0, 0, 0, 0, 1, 2)
	r.Selector, r.Nodes = "pool=old", nil
	if rng.Chance(0.5) {
		r.Selector = ""
		for _, i := range rng.Perm(s.Brokers)[:timeline.Pick(rng, 2, 3)] {
			r.Nodes = append(r.Nodes, fmt.Sprint("old-", i))
		}
	}
}

// drawChainEnding ends half of the chains early, by an abort or by a termination, at a random moment of a random link
// or of the surge broker's removal.
func drawChainEnding(rng timeline.Stream, s Scenario) []Incident {
	if rng.Chance(0.5) {
		return nil
	}
	ending := Incident{
		Fault: timeline.Pick(rng, FaultAbort, FaultTerminate), Nth: 1 + rng.IntN(cmp.Or(len(s.Request.Nodes), s.Brokers)),
		During: timeline.Pick(rng, "InspectWave", "RecordChain", "AwaitEmpty", "AwaitEmpty", "StopMembers", "DeleteClaims", "Drain", "AwaitReturn"),
		Delay:  rng.Between(0, timeline.Pick(rng, 150*time.Millisecond, 30*time.Second)),
	}
	if rng.Chance(0.15) { // this happens once, after the last link
		ending.During, ending.Nth, ending.Delay = "ScaleAway", 1, rng.Between(0, 8*time.Second)
	}
	return []Incident{ending}
}

// drawFaultRates draws the probability of each fault that hits a single request. It leaves each fault out of half of
// the runs, so that one fault cannot always hide the effect of another.
func drawFaultRates(rng timeline.Stream) FaultRates {
	rates := FaultRates{}
	for _, fault := range slices.Concat(writeFaults, []Fault{FaultStaleRead}) {
		if rng.Chance(0.5) {
			rates[fault] = timeline.Pick(rng, 0.002, 0.005, 0.015)
		}
	}
	rates[FaultStaleRead] *= 30
	rates[FaultTimeout] /= 3
	return rates
}

// drawIncidents draws a scenario's incidents. An incident starts after a random number of activities instead of at a
// random time, so that a short step is as likely to be hit as a long one.
func drawIncidents(rng timeline.Stream, s Scenario) []Incident {
	nodes := len(s.Request.Nodes)
	if nodes == 0 {
		nodes = s.Brokers + s.PlainNodes
	}
	// This is a rough estimate of the number of activities that the upgrade runs.
	expectedActivities := 6 + 14*(nodes-s.PlainNodes) + 7*s.PlainNodes
	if s.Request.Disk == upgrade.DiskMove && !s.NetworkDisks {
		expectedActivities += 14 + 12*(nodes-s.PlainNodes)
	} else if s.Request.Disk == upgrade.DiskRebuild {
		expectedActivities += 4 * (nodes - s.PlainNodes)
	}
	draw := func(fault Fault) Incident {
		return Incident{
			Fault: fault, Nth: 1 + rng.IntN(expectedActivities),
			Delay:    rng.Between(0, timeline.Pick(rng, 150*time.Millisecond, 150*time.Millisecond, 20*time.Second)),
			Duration: rng.Between(5*time.Second, timeline.Pick(rng, 40*time.Second, 2*time.Minute, 9*time.Minute)),
		}
	}
	var drawn []Incident
	for range rng.IntN(7) {
		drawn = append(drawn, draw(timeline.Pick(rng, commonFaults...)))
	}
	for _, initialFault := range []Fault{FaultCordon, FaultThrottle} {
		if rng.Chance(0.1) {
			drawn = append(drawn, Incident{Fault: initialFault})
		}
	}
	if rng.Chance(0.25) {
		drawn = append(drawn, draw(FaultAbort))
	}
	if rng.Chance(0.2) {
		drawn = append(drawn, draw(FaultNodeDeath))
	}
	if rng.Chance(0.02) {
		drawn = append(drawn, Incident{Fault: FaultOtherUpgrade, During: timeline.Pick(rng, "Plan", "Lock"), Nth: 1})
	}
	if rng.Chance(0.08) {
		drawn = append(drawn, draw(FaultRebuild))
	}
	if s.Request.Disk == upgrade.DiskRebuild && len(s.Request.Nodes) == 1 && rng.Chance(0.5) {
		drawn = append(drawn, Incident{Fault: FaultNodeDeath, During: "ReadRequest", Nth: 1, Target: s.Request.Nodes[0]})
	}
	if rng.Chance(0.1) { // the activity ScaleAway runs once and late, so other incidents seldom hit it
		incident := draw(timeline.Pick(rng, commonFaults...))
		incident.During, incident.Nth = "ScaleAway", 1
		drawn = append(drawn, incident)
	}
	for _, fault := range []Fault{FaultAdmissionDenial, FaultUnschedulableTemplate, FaultTopicChurn, FaultNewPartition} {
		if rng.Chance(0.12) {
			incident := draw(fault)
			if fault == FaultNewPartition && rng.Chance(0.8) { // a new partition matters only while replicas move
				incident.During, incident.Nth = timeline.Pick(rng, "AwaitEmpty", "HandBack"), 1+rng.IntN(2)
			}
			drawn = append(drawn, incident)
		}
	}
	return drawn
}
