package model

import (
	"net/http"
	"slices"
	"strings"
)

const maxAllocationFailures = 25 // the longest list of allocation_failures that Redpanda reports, up to release 24.3

func (b *Broker) getBrokers(r request) (any, error) {
	health := b.cachedHealth()
	if health == nil {
		return nil, errNoHealth(http.StatusServiceUnavailable, "Unable to get cluster health")
	}
	brokers := []object{}
	for _, m := range r.view.members {
		brokers = append(brokers, b.describeMemberWithHealth(&m, health))
	}
	if b.model.isAfter24_3() {
		slices.Reverse(brokers) // releases after 24.3 do not guarantee an order
	}
	return brokers, nil
}

func (b *Broker) getClusterView(r request) (any, error) {
	brokers, err := b.getBrokers(r)
	if err != nil {
		return nil, err
	}
	return object{"version": r.view.version, "brokers": brokers}, nil
}

func (b *Broker) getBroker(r request) (any, error) {
	id, err := r.brokerID()
	if err != nil {
		return nil, err
	}
	m := r.view.member(id)
	if m == nil {
		return nil, apiErrorf(http.StatusNotFound, "broker with id: %d not found", id)
	}
	if b.model.isAfter24_3() {
		return b.describeMemberWithHealth(m, b.cachedHealth()), nil
	}
	return b.describeMember(m, b.cachedHealth()), nil
}

func (b *Broker) describeMember(m *member, health *healthReport) object {
	o := object{
		"node_id":              m.id,
		"num_cores":            cores,
		"internal_rpc_address": b.model.options.Host(m.pod),
		"internal_rpc_port":    RPCPort,
		"membership_status":    "active",
		"maintenance_status":   object{"draining": m.maintenance},
	}
	if m.decommissioning {
		o["membership_status"] = "draining"
	}
	if m.rack != "" {
		o["rack"] = m.rack
	}
	if drain := health.nodes[m.id].drain; drain != nil && m.maintenance {
		o["maintenance_status"] = describeDrain(*drain)
	}
	return o
}

func (b *Broker) describeMemberWithHealth(m *member, health *healthReport) object {
	o := b.describeMember(m, health)
	// A new broker counts as alive before it appears in the health report, because heartbeats arrive sooner.
	o["is_alive"] = !slices.Contains(health.down, m.id)
	o["in_fips_mode"] = "disabled"
	if node, ok := health.nodes[m.id]; ok {
		options := b.model.options
		o["version"] = options.Version.String() + " - " + strings.Repeat("0", 40)
		o["recovery_mode_enabled"] = false
		disks := []object{{"path": options.DataPath, "free": node.freeBytes, "total": node.totalBytes}}
		if options.CachePath != "" {
			disks = append(disks, object{"path": options.CachePath, "free": options.CacheBytes, "total": options.CacheBytes})
		}
		o["disk_space"] = disks
	}
	return o
}

func describeDrain(d leadershipDrain) object {
	transferring, failed := d.eligible, 0
	if d.attempted {
		transferring, failed = 0, d.eligible
	}
	return object{
		"draining": true, "finished": d.finished(), "errors": false,
		"partitions": d.partitions, "eligible": d.eligible, "transferring": transferring, "failed": failed,
	}
}

func (b *Broker) getBrokerUUIDs(r request) (any, error) {
	uuids := []object{}
	for id, uuid := range slices.Backward(r.view.uuids) {
		uuids = append(uuids, object{"node_id": id, "uuid": uuid})
	}
	return uuids, nil
}

func (b *Broker) getDecommission(r request) (any, error) {
	id, err := r.brokerID()
	if err != nil {
		return nil, err
	}
	view := r.view
	m := view.member(id)
	switch {
	case id < 0 || id >= len(view.uuids):
		return nil, apiErrorf(http.StatusNotFound, "Node %d does not exists", id)
	case m == nil:
		return object{"finished": true, "replicas_left": 0}, nil
	case !m.decommissioning:
		return nil, apiErrorf(http.StatusBadRequest, "Node %d is not decommissioning", id)
	}

	remaining := view.partitionsOn(id)
	var moves []object
	for _, p := range remaining {
		if p.move != nil && p.move.from == id {
			o := b.describeMove(p)
			o["moving_to"] = describeReplica(p.move.to)
			moves = append(moves, o)
		}
	}
	status := object{"finished": false, "replicas_left": len(remaining)}
	setUnlessEmpty(status, "partitions", moves)
	b.addAllocationFailures(status, id)
	return status, nil
}

// addAllocationFailures adds the partitions that the balancer cannot move off a broker. If the controller is
// unreachable, it adds nothing and reports no error, like Redpanda.
func (b *Broker) addAllocationFailures(status object, id int) {
	c, err := b.clusterWithController()
	if err != nil {
		return
	}
	var failed []string
	var details []object
	for _, f := range c.balancer.failures {
		if p := f.partition; p.hasReplicaOn(id) {
			failed = append(failed, p.name)
			details = append(details, object{"ns": p.topic.Namespace, "topic": p.topic.Name, "partition": p.index, "error": f.reason})
		}
	}
	if b.model.isAfter24_3() {
		setUnlessEmpty(status, "reallocation_failure_details", details)
	} else {
		failed = truncate(failed, maxAllocationFailures)
	}
	setUnlessEmpty(status, "allocation_failures", failed)
}

// truncate returns at most limit items. It never returns nil, so that an empty list is encoded as [].
func truncate[T any](list []T, limit int) []T {
	return append([]T{}, list[:min(len(list), limit)]...)
}
