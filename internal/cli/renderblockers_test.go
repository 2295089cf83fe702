package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/upgrade"
)

func TestBlockersAreMergedOnlyIfTheyDifferInNothingButNames(t *testing.T) {
	cordoned := func(node string) upgrade.Blocker {
		return upgrade.Blocker{Reason: upgrade.ReasonCordoned, Subject: node, Message: "the node is cordoned", Fix: "Run `kubectl uncordon " + node + "`."}
	}
	barePod := func(namespace, pod, node string) upgrade.Blocker {
		fix := "Run `kubectl -n " + namespace + " delete pod " + pod + "`."
		return upgrade.Blocker{Reason: upgrade.ReasonBarePod, Subject: namespace + "/" + pod, Message: "a bare pod on " + node, Fix: fix}
	}
	full := func(broker, message string) upgrade.Blocker {
		return upgrade.Blocker{Reason: upgrade.ReasonDiskSpace, Subject: broker, Message: message, Fix: "Free some disk."}
	}
	p := &page{}
	p.writeBlockers("", []upgrade.Blocker{
		cordoned("old-0"), full("broker 1", "1 GiB is missing"), cordoned("old-1"), cordoned("old-2"), cordoned("old-3"), cordoned("old-0"),
		full("broker 2", "2 GiB is missing"), barePod("shop", "debug", "old-0"), barePod("shop", "shell", "old-1"), barePod("ops", "debug", "old-0"),
	}, []string{"old-0", "old-1", "old-2", "old-3"})
	assert.Equal(t, "! old-0: the node is cordoned [cordoned]\n"+
		"  The same applies to 3 more: old-1 to old-3\n"+
		"  Fix: Run `kubectl uncordon old-0`.\n"+
		"! broker 1: 1 GiB is missing [disk-space]\n"+
		"! broker 2: 2 GiB is missing [disk-space]\n"+
		"  Fix for the 2 entries above: Free some disk.\n"+
		"! shop/debug: a bare pod on old-0 [bare-pod]\n"+
		"  The same applies to 1 more: shop/shell (with old-1)\n"+
		"  Fix: Run `kubectl -n shop delete pod debug`.\n"+
		"! ops/debug: a bare pod on old-0 [bare-pod]\n"+
		"  Fix: Run `kubectl -n ops delete pod debug`.\n", p.String())
}

func TestNotesAreMergedOnlyIfTheyDifferInNothingButNames(t *testing.T) {
	p := &page{}
	p.writeNotes([]string{
		"Node old-1 is slow.", "Node old-10 is slow.", "Node old-1 is slow.", "Node other is slow.",
		"After old-1, broker-1 waits.", "After old-10, broker-10 waits.",
		"Keep broker-1 apart from broker-2.", "Keep broker-10 apart from broker-1.",
	}, []string{"broker-1", "broker-2", "broker-10"}, []string{"old-1", "old-10"})
	assert.Equal(t, `
Notes:
  - Node old-1 is slow.
    The same applies to 1 more: old-10
  - Node other is slow.
  - After old-1, broker-1 waits.
    The same applies to 1 more: broker-10 (with old-10)
  - Keep broker-1 apart from broker-2.
  - Keep broker-10 apart from broker-1.
`, p.String())
}
