package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/upgrade"
)

const balancingMode = "partition_autobalancing_mode"

// incidents are drawn with equal chances, so those that are named twice strike twice as often.
var incidents = []Fault{
	FaultWorkerCrash, FaultWorkerRestart, FaultOutage, FaultQuota, FaultLateDelete, FaultPodDeleted, FaultPodDeleted, FaultPodCrash,
	FaultKubeletCut, FaultIsolation, FaultPowerCut, FaultNewTopic, FaultNewTopic, FaultFullDisk, FaultLag,
	FaultCordon, FaultUncordon, FaultThrottle, FaultPause,
}

// Draw makes the scenario of a seed.
func Draw(seed uint64) Scenario {
	dice := timeline.NewDice(seed)
	s := Scenario{Seed: seed, Topology: drawTopology(dice.For("topology")), Weather: drawWeather(dice.For("weather"))}
	s.Request = drawRequest(dice.For("request"), s.Topology)
	s.Incidents = drawIncidents(dice.For("incidents"), s)
	drawNeighbour(dice.For("neighbour"), &s)
	s.NoAntiAffinity = dice.For("anti-affinity").Chance(0.2)
	s.Hasty = dice.For("haste").Chance(0.25)
	return s
}

func drawTopology(throw timeline.Throw) Topology {
	t := Topology{
		System: timeline.Pick(throw, brokers.Kafka, brokers.Redpanda), Brokers: timeline.Pick(throw, 3, 3, 3, 4, 4, 5, 6), Racks: timeline.Pick(throw, 1, 1, 3),
		SpareNodes: timeline.Pick(throw, 0, 1, 1, 3), PlainNodes: timeline.Pick(throw, 0, 0, 0, 1, 2), NetworkDisks: throw.Chance(0.12),
		CopyRate: 40 << 20, OldChart: throw.Chance(0.3), OldKubernetes: throw.Chance(0.3), CloudDeletesNodes: throw.Chance(0.5),
	}
	if t.System == brokers.Kafka {
		t.Voting = timeline.Pick(throw, brokers.Outside, brokers.Outside, brokers.Separate, brokers.Combined)
	}
	factors := []int{3, timeline.Pick(throw, 3, 3, 1, 2, 5)}
	for i, factor := range factors {
		// Redpanda takes only odd factors.
		if factor > t.Brokers || factor == 2 && t.System == brokers.Redpanda {
			factor = 3
		}
		t.Topics = append(t.Topics, brokers.Topic{Name: fmt.Sprint("topic-", i), Partitions: 2 + throw.IntN(t.Brokers-1), Replicas: factor, Bytes: (64 + throw.Int64N(448)) << 20})
	}
	// A budget would often keep Decant from a stop that its own checks must refuse.
	t.NoBudget = throw.Chance(0.3)
	if t.System == brokers.Redpanda {
		t.OldRedpanda = throw.Chance(0.5)
		t.Properties = map[string]string{balancingMode: timeline.Pick(throw, "node_add", "node_add", "continuous", "off")}
	} else {
		t.NewKafka = throw.Chance(0.5)
	}
	return t
}

func drawRequest(throw timeline.Throw, t Topology) upgrade.Request {
	r := upgrade.Request{
		Disk:           timeline.Pick(throw, upgrade.DiskMove, upgrade.DiskMove, upgrade.DiskMove, upgrade.DiskKeep, upgrade.DiskKeep, upgrade.DiskRebuild),
		Provider:       timeline.Pick(throw, ProviderReplace, ProviderReplace, ProviderReboot, upgrade.ProviderExternal),
		Strategy:       timeline.Pick(throw, upgrade.StrategyEager, upgrade.StrategyLazy),
		MaxUnavailable: timeline.Pick(throw, "1", "1", "2", "50%", upgrade.Rack),
		EarlyCordon:    timeline.Pick(throw, upgrade.Auto, upgrade.Auto, upgrade.True, upgrade.False),
		Settle:         new(upgrade.Duration(timeline.Pick(throw, 0, 5*time.Second, 30*time.Second))),
		Canary:         timeline.Pick(throw, 0, 0, 0, 1),
	}
	if throw.Chance(0.5) {
		r.Expect = &upgrade.Expect{KubeletVersion: NewVersion}
	}
	if r.Disk == upgrade.DiskMove {
		r.Surge = timeline.Pick(throw, upgrade.Auto, upgrade.Auto, upgrade.Auto, upgrade.Auto, upgrade.Auto, "1", "2", upgrade.Never)
		r.Throttle = timeline.Pick[upgrade.Rate](throw, 0, 20<<20)
	}
	if r.Disk == upgrade.DiskKeep && r.Provider == ProviderReplace && !t.NetworkDisks {
		r.Provider = ProviderReboot
	}
	r.DiskSurvives = r.Disk == upgrade.DiskKeep && r.Provider == upgrade.ProviderExternal
	if i := slices.IndexFunc(t.Topics, func(topic brokers.Topic) bool { return topic.Replicas == 1 }); i >= 0 {
		r.AllowOutage = []string{t.Topics[i].Name}
	}
	// Most requests name a few nodes, since many short runs find more than a few long ones.
	if throw.Chance(0.15) {
		r.Selector = "pool=old"
		return r
	}
	for _, i := range throw.Perm(t.Brokers)[:timeline.Pick(throw, 1, 1, 2)] {
		r.Nodes = append(r.Nodes, fmt.Sprint("old-", i))
	}
	for i := range t.PlainNodes {
		r.Nodes = append(r.Nodes, fmt.Sprint("plain-", i))
	}
	return r
}

// drawWeather leaves each fault out of many runs, so that it cannot hide what another would show.
func drawWeather(throw timeline.Throw) Weather {
	weather := Weather{}
	for _, fault := range slices.Concat(writeFaults, []Fault{FaultStaleRead}) {
		if throw.Chance(0.5) {
			weather[fault] = timeline.Pick(throw, 0.002, 0.005, 0.015)
		}
	}
	weather[FaultStaleRead] *= 30
	weather[FaultTimeout] /= 3
	return weather
}

// drawIncidents places them by the count of activities and not by the clock, so that a short step is as likely to be hit as a long one.
func drawIncidents(throw timeline.Throw, s Scenario) []Incident {
	nodes := len(s.Request.Nodes)
	if nodes == 0 {
		nodes = s.Brokers + s.PlainNodes
	}
	activities := 6 + 14*(nodes-s.PlainNodes) + 7*s.PlainNodes
	if s.Request.Disk == upgrade.DiskMove && !s.NetworkDisks {
		activities += 14 + 12*(nodes-s.PlainNodes)
	} else if s.Request.Disk == upgrade.DiskRebuild {
		activities += 4 * (nodes - s.PlainNodes)
	}
	draw := func(fault Fault) Incident {
		return Incident{
			Fault: fault, Nth: 1 + throw.IntN(activities),
			Delay: throw.Between(0, timeline.Pick(throw, 150*time.Millisecond, 150*time.Millisecond, 20*time.Second)),
			Lasts: throw.Between(5*time.Second, timeline.Pick(throw, 40*time.Second, 2*time.Minute, 9*time.Minute)),
		}
	}
	var drawn []Incident
	for range throw.IntN(7) {
		drawn = append(drawn, draw(timeline.Pick(throw, incidents...)))
	}
	for _, before := range []Fault{FaultCordon, FaultThrottle} {
		if throw.Chance(0.1) {
			drawn = append(drawn, Incident{Fault: before})
		}
	}
	if throw.Chance(0.25) {
		drawn = append(drawn, draw(FaultAbort))
	}
	if throw.Chance(0.2) {
		drawn = append(drawn, draw(FaultDeath))
	}
	if throw.Chance(0.02) {
		drawn = append(drawn, Incident{Fault: FaultRival, During: timeline.Pick(throw, "Plan", "Lock"), Nth: 1})
	}
	if throw.Chance(0.08) {
		drawn = append(drawn, draw(FaultRebuild))
	}
	if s.Request.Disk == upgrade.DiskRebuild && len(s.Request.Nodes) == 1 && throw.Chance(0.5) {
		drawn = append(drawn, Incident{Fault: FaultDeath, During: "ReadRequest", Nth: 1, Target: s.Request.Nodes[0]})
	}
	if throw.Chance(0.1) { // it comes once, and late in a run, so the count seldom reaches it
		incident := draw(timeline.Pick(throw, incidents...))
		incident.During, incident.Nth = "ScaleAway", 1
		drawn = append(drawn, incident)
	}
	for _, fault := range []Fault{FaultRefusal, FaultMisfit, FaultTopicChurn, FaultNewPartition} {
		if throw.Chance(0.12) {
			incident := draw(fault)
			if fault == FaultNewPartition && throw.Chance(0.8) { // it matters only while partitions move
				incident.During, incident.Nth = timeline.Pick(throw, "AwaitEmpty", "HandBack"), 1+throw.IntN(2)
			}
			drawn = append(drawn, incident)
		}
	}
	return drawn
}
