package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// inZones puts the four brokers into the zones a, b, c and a, and adds a partition that only broker 3 has.
func inZones(w *World) {
	for i, zone := range []string{"a", "b", "c", "a"} {
		w.Nodes[i].Zone, w.Members[i].Rack = zone, zone
	}
	w.Partitions = append(w.Partitions, Partition{Name: "single/0", Replicas: []int32{3}, Target: []int32{3}})
}

// restartIn gives a broker a new disk on a node that the request does not name.
func restartIn(i int, zone string) change {
	return func(w *World) {
		w.Nodes = append(w.Nodes, Node{Name: "spare-" + zone, UID: "spare-" + zone, Zone: zone, Running: true})
		w.Pods[i].Node, w.PVCs[i].Node, w.PVCs[i].UID = "spare-"+zone, "spare-"+zone, "new-"+zone
		w.Members[i].PVCUID, w.Members[i].Rack = "new-"+zone, zone
	}
}

func assign(partition int, brokers ...int32) change {
	return func(w *World) { w.Partitions[partition].Replicas, w.Partitions[partition].Target = brokers, brokers }
}

func TestZoneRules(t *testing.T) {
	surge := func(w *World) { w.Brokers++ }
	emptied := assign(1, 0)
	aborted := Ending{Phase: "aborted", Aborted: true}
	withMachines := func(byZone map[string]int) Ending {
		return Ending{Phase: "aborted", Aborted: true, ExtraMachinesByZone: byZone}
	}
	swapped := []change{inZones, restartIn(3, "b"), restartIn(1, "a"), assign(0, 0, 3, 2), assign(1, 1)}
	for name, c := range map[string]struct {
		run       func(*Checker)
		violation string
	}{
		"a move within a rack":                    {checkEffectOf(inZones, assign(0, 3, 1, 2)), ""},
		"a move that loses a rack":                {checkEffectOf(inZones, assign(0, 0, 3, 2)), "orders/0 began in the racks [a b c]"},
		"a broker takes a replica to another":     {checkEffectOf(inZones, restartIn(0, "b"), noChange), "orders/0 began in the racks [a b c]"},
		"a single replica changes racks":          {checkEffectOf(inZones, assign(1, 1)), ""},
		"it does so during a chain":               {checkEffectOf(inZones, surge, emptied, restartIn(3, "b"), assign(1, 3)), "single/0 began in the racks [a]"},
		"an extra broker of a zone is wiped":      {checkEffectOf(inZones, emptied, restartIn(3, "b"), deletePVC(3)), ""},
		"a broker that its zone needs is wiped":   {checkEffectOf(inZones, emptied, restartIn(3, "a"), deletePVC(3)), "nobody asked"},
		"a zone ends with an extra broker":        {checkEnding(aborted, inZones, emptied, restartIn(3, "b")), "the zones began with the brokers"},
		"two brokers have swapped zones":          {checkEnding(withMachines(map[string]int{"a": 0}), swapped...), ""},
		"a machine has moved to the other's zone": {checkEnding(withMachines(map[string]int{"a": -1, "b": 1}), swapped...), "machines in the zones"},
	} {
		t.Run(name, func(t *testing.T) {
			spares := func(w *World) { w.Nodes = append(w.Nodes, Node{Name: "spare-a"}, Node{Name: "spare-b"}) }
			checker := New(Request{UpgradeID: "u", DecantPlacesReplicas: true, ReplicasKeepRacks: true}, worldWith(inZones, spares))
			c.run(checker)
			if c.violation == "" {
				assert.Empty(t, checker.Violations)
			} else if assert.NotEmpty(t, checker.Violations) {
				assert.Contains(t, checker.Violations[0].Message, c.violation)
			}
		})
	}
}
