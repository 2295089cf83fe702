package model

import (
	"net/http"
	"strings"
)

const maxListedPartitions = 128

func (b *Broker) getClusterUUID(request) (any, error) {
	if b.disk.Identity == nil {
		return nil, nil
	}
	return object{"cluster_uuid": b.disk.Identity.ClusterUUID}, nil
}

func (b *Broker) getHealthOverview(r request) (any, error) {
	reasons, health := b.unhealthyReasons(), b.cachedHealth()
	if health != nil && r.healthTimedOut {
		reasons = append(reasons, "no_health_report")
	}
	if health == nil {
		health = &healthReport{}
	}
	overview := object{
		"is_healthy":                  len(reasons) == 0,
		"unhealthy_reasons":           reasons,
		"controller_id":               b.knownController(),
		"all_nodes":                   r.view.memberIDs(),
		"nodes_down":                  append([]int{}, health.down...),
		"leaderless_partitions":       truncate(partitionNames(health.leaderless), maxListedPartitions),
		"leaderless_count":            len(health.leaderless),
		"under_replicated_partitions": truncate(partitionNames(health.underReplicated), maxListedPartitions),
		"under_replicated_count":      len(health.underReplicated),
		"bytes_in_cloud_storage":      -1,
	}
	if b.model.isAfter24_3() {
		overview["high_disk_usage_nodes"] = append([]int{}, health.fullDisks...)
	}
	return overview, nil
}

func (b *Broker) getPartitions(r request) (any, error) {
	health := b.cachedHealth()
	if health == nil {
		return nil, errNoHealth(http.StatusInternalServerError, "Error getting cluster health report")
	}
	if r.healthTimedOut {
		return nil, apiErrorf(http.StatusInternalServerError, "Error getting cluster health report: Timeout occurred while processing request")
	}
	flag := r.URL.Query().Get("with_internal")
	withInternal := strings.EqualFold(flag, "true") || flag == "1"
	partitions := []object{}
	for _, p := range r.view.partitions {
		if p.topic.Internal && !withInternal {
			continue
		}
		o := object{
			"ns": p.topic.Namespace, "topic": p.topic.Name, "partition_id": p.index,
			"replicas": describeReplicas(p.replicas), "disabled": p.disabled,
		}
		if p.position < len(health.groups) && health.groups[p.position].leader != noBroker {
			o["leader_id"] = health.groups[p.position].leader
		}
		partitions = append(partitions, o)
	}
	return partitions, nil
}

func (b *Broker) getReconfigurations(r request) (any, error) {
	if b.cachedHealth() == nil {
		return nil, errNoHealth(http.StatusServiceUnavailable, "unable to get reconfiguration status")
	}
	view := r.view
	moves := []object{}
	for _, p := range view.movingPartitions() {
		o := b.describeMove(p)
		o["previous_replicas"] = describeReplicas(p.voters)
		o["current_replicas"] = describeReplicas(p.replicas)
		o["reconciliation_statuses"] = []object{{
			"node_id": p.move.to,
			"operations": []object{{
				"type": "update", "core": 0, "retry_number": 0, "revision": view.version,
				"status": "Waiting for partition to recover",
			}},
		}}
		moves = append(moves, o)
	}
	return moves, nil
}

func (b *Broker) getBalancerStatus(request) (any, error) {
	c, err := b.clusterWithController()
	if err != nil {
		return nil, err
	}
	status := object{
		"status":                      "starting",
		"violations":                  object{},
		"current_reassignments_count": len(c.movingPartitions()),
		"partitions_pending_force_recovery_count": -1,
	}
	if balancer := c.currentBalancer(); balancer.status != "" {
		status["status"], status["partitions_pending_force_recovery_count"] = balancer.status, 0
		status["seconds_since_last_tick"] = int((b.model.now - balancer.lastPass).Seconds())
	}
	return status, nil
}

// postRebalance starts a rebalance, whatever the balancer's mode. A broker forwards other writes to the controller, but
// for this write it redirects the client to the controller.
func (b *Broker) postRebalance(request) (any, error) {
	c, err := b.clusterWithController()
	switch {
	case err != nil:
		return nil, err
	case c.controllerID() != b.id():
		return nil, &apiError{status: http.StatusTemporaryRedirect, redirectTo: c.member(c.controllerID()).pod}
	case c.balancer.rebalanceAfterJoin || c.currentBalancer().rebalanceRequested:
		return nil, apiErrorf(http.StatusServiceUnavailable, "Service unavailable (Partition configuration update in progress)")
	}
	c.balancer.rebalanceRequested, c.balancer.due = true, true
	return nil, nil
}

// describeMove takes the sizes from the cached health report, like Redpanda. They are zero if the report lacks them.
func (b *Broker) describeMove(p partition) object {
	var group groupReport
	if health := b.cachedHealth(); health != nil && p.position < len(health.groups) {
		group = health.groups[p.position]
	}
	return object{
		"ns": p.topic.Namespace, "topic": p.topic.Name, "partition": p.index,
		"partition_size":         group.size,
		"bytes_moved":            group.copiedBytes[p.move.to],
		"bytes_left_to_move":     group.size - group.copiedBytes[p.move.to],
		"reconfiguration_policy": p.move.policy,
	}
}

func describeReplica(id int) object { return object{"node_id": id, "core": 0} }

func describeReplicas(ids []int) []object {
	replicas := make([]object, len(ids))
	for i, id := range ids {
		replicas[i] = describeReplica(id)
	}
	return replicas
}
