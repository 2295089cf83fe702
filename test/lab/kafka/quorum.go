package kafka

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
)

// Voter is a pod that is an initial member of the KRaft quorum.
type Voter struct {
	ID  int
	Pod string
	// Address is where the lab's clients query this voter's view of the quorum.
	Address     string
	directoryID string // the id of the voter's original disk, in a dynamic quorum
}

// Voters returns the initial voters. There are none if the controller runs outside Kubernetes, or in ZooKeeper mode.
func (c *Cluster) Voters() []Voter { return c.voters }

func (o Options) voters() (voters []Voter) {
	set, firstID := ControllerSet, FirstControllerID
	if o.Combined {
		set, firstID = BrokerSet, o.FirstBrokerID
	} else if !o.Colocate {
		return nil
	}
	for i := range min(3, o.Brokers) {
		pod := statefulset.PodName(set, i)
		if o.Strimzi {
			pod = statefulset.PodName(strimzi.ControllerSet, firstID+i)
		}
		voters = append(voters, Voter{ID: firstID + i, Pod: pod, Address: fmt.Sprintf("%s:%d", PodDNSName(pod), ControllerPort), directoryID: newUUID()})
	}
	return voters
}

func (c *Cluster) isVoter(id int) bool {
	return len(c.voters) > 0 && c.voters[0].ID <= id && id < c.voters[0].ID+len(c.voters)
}

// quorumSettings returns the settings that point a Kafka node at the KRaft quorum or the ZooKeeper ensemble.
func (c *Cluster) quorumSettings(nodeID int) properties {
	if c.onZooKeeper() {
		return zooKeeperTuning.with(properties{"broker.id": nodeID, "zookeeper.connect": strings.Join(c.options.ZooKeeper, ",")})
	}
	key, list := "controller.quorum.voters", voterEntry(FirstControllerID, c.standaloneHost())
	switch {
	case c.options.DynamicQuorum:
		key, list = "controller.quorum.bootstrap.servers", c.joinVoters(func(v Voter) string { return v.Address })
	case len(c.voters) > 0:
		list = c.joinVoters(func(v Voter) string { return voterEntry(v.ID, PodDNSName(v.Pod)) })
	}
	return kraftSettings(nodeID).with(properties{key: list})
}

func (c *Cluster) joinVoters(describe func(Voter) string) string {
	var entries []string
	for _, v := range c.voters {
		entries = append(entries, describe(v))
	}
	return strings.Join(entries, ",")
}

// formatIfEmpty formats each data directory that has no meta.properties, like `kafka-storage format --ignore-formatted`
// but without the cost of starting a JVM. It does nothing in ZooKeeper mode.
func (c *Cluster) formatIfEmpty(id int, dirs ...string) error {
	for i, data := range dirs {
		meta := filepath.Join(data, "meta.properties")
		if c.onZooKeeper() || exists(meta) {
			continue
		}
		if err := os.MkdirAll(data, 0o700); err != nil {
			return err
		}
		if err := copyBootstrap(c.jvm.warmUpDir, data, i == 0 && (c.isVoter(id) || id == FirstControllerID)); err != nil {
			return err
		}
		if err := (properties{"version": 1, "cluster.id": c.id, "node.id": id, "directory.id": newUUID()}).write(meta); err != nil {
			return err
		}
	}
	return nil
}

// formatForDynamicQuorum formats a controller's disk with Kafka's own tool, if the disk is empty. An initial voter
// joins the quorum as a voter only on its first disk. On any later disk, the controller starts as an observer.
func (c *Cluster) formatForDynamicQuorum(ctx context.Context, name string, id int, data string, settings properties) error {
	if exists(filepath.Join(data, "meta.properties")) {
		return nil
	}
	file := c.jvm.path(name + ".properties")
	if err := settings.write(file); err != nil {
		return err
	}
	mode := "--no-initial-controllers"
	if _, formattedBefore := c.formattedControllers.LoadOrStore(id, true); !formattedBefore && c.isVoter(id) {
		mode = "--initial-controllers=" + c.joinVoters(func(v Voter) string { return voterEntry(v.ID, PodDNSName(v.Pod)) + ":" + v.directoryID })
	}
	return process.Run(ctx, c.jvm.command(name, slices.Concat([]string{c.jvm.archiveFlag()}, c.jvm.formatArgs(c.id, file), []string{mode})...))
}
