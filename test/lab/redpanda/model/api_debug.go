package model

import (
	"net/http"
	"slices"
)

// unackedRecords is how many records a leader has appended that are not acknowledged yet.
const unackedRecords = 2

// getPartitionState reports the current, uncached state of each replica, including the source and the target of a move.
// It omits the replicas that are offline.
func (b *Broker) getPartitionState(r request) (any, error) {
	requested := r.view.partitionNamed(r.pathParam)
	if requested == nil {
		return nil, apiErrorf(http.StatusInternalServerError, "Error cluster::errc:17 processing partition state for ntp: {%s}", r.pathParam)
	}
	var replicas []object
	if c := b.cluster; b.isOnlineMember() {
		p := &c.partitions[requested.position]
		for _, m := range c.members {
			if requested.hasReplicaOn(m.id) && p.hasReplicaOn(m.id) && c.isOnline(m.id) && !p.disabled {
				replicas = append(replicas, object{"dirty_offset": c.lastOffset(p, m.id), "raft_state": c.describeRaft(p, m.id)})
			}
		}
	}
	state := object{"ntp": "{" + r.pathParam + "}"}
	setUnlessEmpty(state, "replicas", replicas)
	return state, nil
}

func (c *cluster) describeRaft(p *partition, id int) object {
	g, leads, end := c.groups[p.position], c.leader(p) == id, c.lastOffset(p, id)
	state := object{
		"node_id": id, "term": g.term, "is_leader": leads && g.confirmed, "is_elected_leader": leads,
		"flushed_offset": end, "commit_index": min(end, g.committed), "majority_replicated_index": min(end, g.committed),
	}
	var followers []object
	for _, other := range c.members {
		if leads && other.id != id && p.hasReplicaOn(other.id) {
			// The leader keeps reporting a follower's last known state after the follower has gone offline.
			l := c.disk(other.id).log(p.position)
			followers = append(followers, object{
				"id": other.id, "match_index": c.lastOffset(p, other.id), "is_learner": !slices.Contains(p.voters, other.id),
				"is_recovering": l.behind || !l.exists,
			})
		}
	}
	setUnlessEmpty(state, "followers", followers)
	return state
}

// lastOffset returns a replica's last offset. While the partition accepts writes, the leader is ahead of the committed
// offset. Just enough followers to make a majority are at the committed offset, and the other followers are behind it.
// The followers take turns to be behind, changing at each Model.Step.
func (c *cluster) lastOffset(p *partition, id int) int64 {
	g, l := c.groups[p.position], c.disk(id).log(p.position)
	switch {
	case l.behind || !l.exists:
		return l.endOffset
	case !g.writable:
		return g.committed
	case id == g.leader:
		return g.committed + unackedRecords
	}
	followers := slices.DeleteFunc(slices.Clone(p.voters), func(other int) bool { return other == g.leader || !c.disk(other).hasAllRecords(p.position) })
	if place := slices.Index(followers, id); place >= 0 && (place+int(g.committed/recordsPerStep))%len(followers) < len(p.voters)/2 {
		return g.committed
	}
	return g.committed - unackedRecords
}

func (b *Broker) getControllerStatus(request) (any, error) {
	return object{"last_applied_offset": b.servedSerial, "committed_index": b.servedSerial}, nil
}
