package redpanda

import (
	"net/http"
	"slices"
)

// The simulator stores no records, so every partition is in one term, and its log has one length.
const (
	raftTerm  = 1
	logLength = 1000
)

// getPartitionState asks each replica, old and new, with no cache. It passes over those that do not answer.
func (b *Broker) getPartitionState(r request) (any, error) {
	name := r.PathValue("namespace") + "/" + r.PathValue("topic") + "/" + r.PathValue("partition")
	named := func(p partition) bool { return p.String() == name }
	if !slices.ContainsFunc(b.view().partitions, named) {
		return nil, apiErrorf(http.StatusInternalServerError, "Error cluster::errc:17 processing partition state for ntp: {%s}", name)
	}
	var replicas []object
	if c := b.cluster; b.connected() {
		asked, actual := b.view().partitionsWhere(named)[0], c.partitionsWhere(named)[0]
		for _, id := range c.memberIDs() {
			if asked.involves(id) && actual.involves(id) && c.isOnline(id) {
				replicas = append(replicas, object{"dirty_offset": c.logEnd(actual, id), "raft_state": c.describeRaft(actual, id)})
			}
		}
	}
	state := object{"ntp": "{" + name + "}"}
	setUnlessEmpty(state, "replicas", replicas)
	return state, nil
}

func (c *cluster) describeRaft(p partition, id int) object {
	leads, end := c.leader(p) == id, c.logEnd(p, id)
	state := object{
		"node_id": id, "term": raftTerm, "is_leader": leads, "is_elected_leader": leads,
		"flushed_offset": end, "commit_index": end, "majority_replicated_index": end,
	}
	var followers []object
	for _, other := range c.memberIDs() {
		if leads && other != id && p.involves(other) {
			// The leader's account of a follower outlasts the follower.
			followers = append(followers, object{
				"id": other, "match_index": c.logEnd(p, other), "is_learner": !slices.Contains(p.voters(), other),
				"is_recovering": c.logEnd(p, other) < end,
			})
		}
	}
	setUnlessEmpty(state, "followers", followers)
	return state
}

// logEnd is short for a replica that is being copied or is catching up. One that has stopped missed nothing, as nothing is written.
func (c *cluster) logEnd(p partition, id int) int {
	if !slices.Contains(p.voters(), id) || c.isOnline(id) && !c.inSync(id) && c.leader(p) != id {
		return logLength / 2
	}
	return logLength
}
