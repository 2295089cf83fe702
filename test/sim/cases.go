package sim

import (
	"fmt"
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// basicScenario returns a scenario like the lab's default cluster: three brokers at replication factor 3, and one free
// node. It upgrades the node old-0, without faults.
func basicScenario(system brokers.Kind) Scenario {
	return Scenario{
		Topology: Topology{
			System: system, Brokers: 3, SpareNodes: 1, CopyRate: 40 << 20,
			Topics: []brokers.Topic{{Name: "orders", Partitions: 6, Replicas: 3, Bytes: 512 << 20}},
		},
		Request: upgrade.Request{Nodes: []string{"old-0"}, Provider: ProviderReplace},
	}
}

// namedCases are situations that have harmed real clusters. Each is a list of incidents to add to basicScenario.
var namedCases = map[string][]Incident{
	"all-not-ready":       incidentsBeforeMove(FaultNodeIsolated, "old-0", "old-1", "old-2", "new-0", "added-1"),
	"dead-kubelet":        incidentsDuringMove(FaultNodeDeath, "old-0"),
	"late-delete":         {{Fault: FaultLateDelete, During: "DeleteClaims", Nth: 1}},
	"late-topic":          incidentsDuringMove(FaultNewTopic, ""),
	"pod-killed-mid-move": incidentsDuringMove(FaultPodDeleted, "broker-0"),
}

// incidentsBeforeMove returns incidents that hit each target for ten minutes, starting when Decant begins to empty the
// first broker.
func incidentsBeforeMove(fault Fault, targets ...string) []Incident {
	var incidents []Incident
	for _, target := range targets {
		incidents = append(incidents, Incident{Fault: fault, During: "Decommission", Nth: 1, Target: target, Duration: 10 * time.Minute})
	}
	return incidents
}

// incidentsDuringMove returns an incident that hits the target while the first broker's replicas are moving.
func incidentsDuringMove(fault Fault, target string) []Incident {
	return []Incident{{Fault: fault, During: "AwaitEmpty", Nth: 1, Delay: 10 * time.Second, Target: target}}
}

// caseScenario returns the scenario of one of namedCases.
func caseScenario(name string, system brokers.Kind) Scenario {
	scenario := basicScenario(system)
	scenario.Incidents = namedCases[name]
	if scenario.Incidents == nil {
		panic(fmt.Sprintf("there is no case %q", name))
	}
	return scenario
}
