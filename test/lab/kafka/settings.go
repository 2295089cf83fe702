package kafka

import "fmt"

// These settings fit Kafka to a small machine and a short test. None of them affects listeners, ids or replication
// factors.
var (
	// The session timeout is short, because even after a clean stop a broker cannot register again until its session
	// has expired. If the timeout were shorter still, a broker that is starved of CPU would look dead.
	kraftTuning = properties{"broker.session.timeout.ms": 6000, "broker.heartbeat.interval.ms": 500}
	// The connection timeout is long because the ensemble starts at the same time as the brokers.
	zooKeeperTuning = properties{"zookeeper.session.timeout.ms": 6000, "zookeeper.connection.timeout.ms": 60000}
	// These sizes let several JVMs run on two cores.
	sizeTuning = properties{
		"num.network.threads":            1,
		"num.io.threads":                 2,
		"background.threads":             2,
		"group.coordinator.threads":      1,
		"log.cleaner.dedupe.buffer.size": 2 << 20,
		"log.index.size.max.bytes":       1 << 20,
		"offsets.topic.num.partitions":   3,
	}
	// Small, frequent fetches under a short quota window make a throttled move advance smoothly.
	fetchTuning = properties{
		"replica.fetch.max.bytes":          64 << 10,
		"replica.fetch.response.max.bytes": 256 << 10,
		"replica.fetch.wait.max.ms":        200,
		"replica.fetch.backoff.ms":         100,
		"replication.quota.window.num":     2,
	}
	// With these settings, a broker deletes what is past its retention within seconds, and not minutes.
	retentionTuning = properties{
		"log.initial.task.delay.ms":       1000,
		"log.retention.check.interval.ms": 1000,
		"log.segment.delete.delay.ms":     5000,
	}
)

// brokerTuning returns the tuning of replication and retention. Brokers that have links replicate with Kafka's
// defaults, because the purpose of such a lab is to measure replication.
func (c *Cluster) brokerTuning() properties {
	tuning := properties{}
	if c.options.Link == 0 {
		tuning = fetchTuning
	}
	if c.options.HasTraffic {
		tuning = tuning.with(retentionTuning)
	}
	return tuning
}

func kraftSettings(nodeID int) properties {
	return kraftTuning.with(properties{"node.id": nodeID, "controller.listener.names": "CONTROLLER"})
}

func commonSettings(data string) properties {
	return sizeTuning.with(properties{
		"log.dirs":                       data,
		"inter.broker.listener.name":     "CLIENT",
		"listener.security.protocol.map": "CONTROLLER:PLAINTEXT,CLIENT:PLAINTEXT,TLS:SSL,MTLS:SSL,SCRAM:SASL_SSL,OUTSIDE:PLAINTEXT",
		"auto.create.topics.enable":      false,
	})
}

func (c *Cluster) clusterSettings(nodeID int, data string) properties {
	return commonSettings(data).with(c.quorumSettings(nodeID)).with(c.authorizerSettings()).with(properties{
		"default.replication.factor":               c.options.ReplicationFactor,
		"min.insync.replicas":                      c.MinInSync(),
		"offsets.topic.replication.factor":         c.options.ReplicationFactor,
		"transaction.state.log.replication.factor": c.options.ReplicationFactor,
		"transaction.state.log.min.isr":            c.MinInSync(),
	})
}

func (c *Cluster) controllerSettings(nodeID int, host, data string) properties {
	return c.clusterSettings(nodeID, data).with(properties{
		"process.roles": "controller",
		"listeners":     listenerEntry("CONTROLLER", host, ControllerPort),
	})
}

func (c *Cluster) brokerSettings(nodeID int, host, zone, data string) properties {
	settings := c.clusterSettings(nodeID, data).with(c.brokerTuning()).with(properties{"listeners": listenerEntry("CLIENT", host, ClientPort)})
	if !c.onZooKeeper() {
		settings["process.roles"] = "broker"
	}
	if c.options.Racks > 1 {
		settings["broker.rack"] = zone
	}
	return settings
}

func listenerEntry(name, host string, port int) string {
	return fmt.Sprintf("%s://%s:%d", name, host, port)
}

func voterEntry(id int, host string) string { return fmt.Sprintf("%d@%s:%d", id, host, ControllerPort) }
