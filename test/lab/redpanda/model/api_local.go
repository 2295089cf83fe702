package model

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
)

func (b *Broker) getReady(request) (any, error) {
	if b.cluster == nil {
		return object{"status": "booting"}, nil
	}
	return object{"status": "ready"}, nil
}

func (b *Broker) getNodeConfig(request) (any, error) {
	config := object{
		"node_id":                   nil,
		"rack":                      nil,
		"data_directory":            object{"data_directory": b.model.options.DataPath},
		"advertised_rpc_api":        b.model.options.rpcAddress(b.pod),
		"kafka_api":                 append([]Listener{}, b.boundListeners...),
		"advertised_kafka_api":      append([]Listener{}, b.advertisedListeners...),
		"seed_servers":              b.model.options.SeedServers(b.model.seeds.Pods),
		"empty_seed_starts_cluster": b.model.seeds.EmptyStartsCluster,
		"recovery_mode_enabled":     false,
	}
	if b.disk.Identity != nil {
		config["node_id"] = b.id()
	}
	if b.rack != "" {
		config["rack"] = b.rack
	}
	return config, nil
}

func (o Options) rpcAddress(pod string) object {
	return object{"address": o.Host(pod), "port": RPCPort}
}

// SeedServers returns the value of the seed_servers setting that lists these pods.
func (o Options) SeedServers(pods []string) []any {
	servers := []any{}
	for _, pod := range pods {
		servers = append(servers, object{"host": o.rpcAddress(pod)})
	}
	return servers
}

func (b *Broker) getMaintenance(r request) (any, error) {
	if !b.isOnlineMember() || !r.view.member(b.id()).maintenance {
		return object{"draining": false}, nil
	}
	return describeDrain(b.cluster.leadershipDrain(b.id())), nil
}

// getPreRestartProbe lists the partitions that a restart of this broker would put at risk. Both this probe and
// getPostRestartProbe use the broker's cached health report.
func (b *Broker) getPreRestartProbe(r request) (any, error) {
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), "128"))
	if err != nil || limit < 0 {
		return nil, apiErrorf(http.StatusBadRequest, "Parameter limit must be an integer")
	}
	c, err := b.clusterWithController()
	if err != nil {
		return nil, err
	}
	risks := map[string][]string{
		"rf1_offline": {}, "full_acks_produce_unavailable": {}, "unavailable": {}, "acks1_data_loss": {},
	}
	for position, group := range b.cachedHealth().groups {
		for _, risk := range group.restartRisks(b.id()) {
			if len(risks[risk]) < limit {
				risks[risk] = append(risks[risk], c.partitions[position].name)
			}
		}
	}
	return object{"risks": risks}, nil
}

// restartRisks returns Redpanda's names for the risks to this partition if the given broker stops.
func (g groupReport) restartRisks(id int) (risks []string) {
	if !slices.Contains(g.voters, id) {
		return nil
	}
	if len(g.voters) == 1 {
		return []string{"rf1_offline"}
	}
	inSync, quorum := len(without(g.inSync, id)), len(g.voters)/2+1
	if inSync < quorum {
		risks = append(risks, "full_acks_produce_unavailable")
	}
	if len(without(g.live, id)) < quorum {
		risks = append(risks, "unavailable")
	}
	if g.leader == id && inSync == 0 {
		risks = append(risks, "acks1_data_loss")
	}
	return risks
}

func (b *Broker) getPostRestartProbe(request) (any, error) {
	if _, err := b.clusterWithController(); err != nil {
		return nil, err
	}
	groups, percent := b.cachedHealth().groups, 100
	if ownPartitions := count(groups, func(g groupReport) bool { return slices.Contains(g.voters, b.id()) }); ownPartitions > 0 {
		percent = 100 * count(groups, func(g groupReport) bool { return slices.Contains(g.inSync, b.id()) }) / ownPartitions
	}
	return object{"load_reclaimed_pc": percent}, nil
}
