package strimzi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/spec"
)

// The paths of a pod's configuration file and rack file, and the reference to the rack file that appears in the
// configuration. The fake Kafka image replaces that reference with the rack.
const (
	ConfigFile    = configDir + "server.config"
	RackFile      = rackDir + "/rack.id"
	RackReference = "${strimzidir:" + rackDir + ":rack.id}"
)

// createConfigurations creates the Services, and each pod's ConfigMap and Secret. It does so only if UseExample is set.
// Otherwise package kafka configures the pods directly.
func (o *Operator) createConfigurations(ctx context.Context, pools []nodePool) error {
	if len(pools) == 0 || !o.UseExample {
		return nil
	}
	objects := o.services(pools[0])
	for _, pool := range pools {
		for _, id := range pool.desiredIDs {
			pair, err := o.Authority.IssuePeerCert(pool.hostname(id))
			if err != nil {
				return err
			}
			name := pool.podName(id)
			meta := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: pool.labels(), OwnerReferences: pool.ownerReferences()}
			objects = append(objects,
				&corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{name + ".crt": pair.Cert, name + ".key": pair.Key}},
				&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"server.config": o.serverConfig(pools, pool, id)}},
			)
		}
	}
	return o.CreateMissing(ctx, objects)
}

func (o *Operator) services(pool nodePool) []runtime.Object {
	labels, ports := clusterLabels(pool.cluster.Name), o.brokerPorts(pool.cluster)
	meta := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}
	}
	return []runtime.Object{
		&corev1.Service{
			ObjectMeta: meta(pool.cluster.Name + "-kafka-bootstrap"),
			Spec:       corev1.ServiceSpec{Selector: labels.With(brokerRoleLabel, "true"), Ports: spec.ServicePortsFor(ports...)},
		},
		&corev1.Service{ObjectMeta: meta(pool.serviceName()), Spec: corev1.ServiceSpec{
			ClusterIP:                corev1.ClusterIPNone,
			PublishNotReadyAddresses: true,
			Selector:                 labels,
			Ports:                    spec.ServicePortsFor(append(ports, spec.Port("tcp-ctrlplane", o.ControlPlanePort))...),
		}},
	}
}

// serverConfig returns the server.config of one Kafka node. The quorum is static, and the control plane and replication
// listeners require a client certificate.
func (o *Operator) serverConfig(pools []nodePool, pool nodePool, id int) string {
	var voters, logDirs, listeners, protocols []string
	for _, other := range pools {
		for _, voter := range other.desiredIDs {
			if other.hasRole("controller") {
				voters = append(voters, fmt.Sprintf("%d@%s:%d", voter, other.hostname(voter), o.ControlPlanePort))
			}
		}
	}
	for _, v := range pool.volumes() {
		logDirs = append(logDirs, fmt.Sprintf("%s/kafka-log%d", v.mountPath(), id))
	}
	settings := map[string]any{
		"node.id":                  id,
		"process.roles":            strings.Join(pool.Spec.Roles, ","),
		"controller.quorum.voters": strings.Join(voters, ","),
		"log.dirs":                 strings.Join(logDirs, ","),
	}
	maps.Copy(settings, pool.cluster.Spec.Kafka.Config)
	secret := func(name, key string) string { return fmt.Sprintf("${strimzisecrets:%s/%s:%s}", namespace, name, key) }
	declare := func(l listener, listens, mutualTLS bool) (name string) {
		name = fmt.Sprintf("%s-%d", strings.ToUpper(l.Name), l.Port)
		protocol, prefix, pod := "PLAINTEXT", "listener.name."+strings.ToLower(name)+".ssl.", pool.podName(id)
		if l.TLS {
			protocol = "SSL"
			maps.Copy(settings, fields{
				prefix + "keystore.type":              "PEM",
				prefix + "keystore.certificate.chain": secret(pod, pod+".crt"),
				prefix + "keystore.key":               secret(pod, pod+".key"),
			})
		}
		if mutualTLS {
			maps.Copy(settings, fields{
				prefix + "client.auth":             "required",
				prefix + "truststore.type":         "PEM",
				prefix + "truststore.certificates": secret(pool.cluster.Name+"-cluster-ca-cert", "ca.crt"),
			})
		}
		protocols = append(protocols, name+":"+protocol)
		if listens {
			listeners = append(listeners, fmt.Sprintf("%s://0.0.0.0:%d", name, l.Port))
		}
		return name
	}
	settings["controller.listener.names"] = declare(listener{"controlplane", o.ControlPlanePort, true}, pool.hasRole("controller"), true)
	if pool.hasRole("broker") {
		settings["inter.broker.listener.name"] = declare(listener{"replication", o.ReplicationPort, true}, true, true)
		for _, l := range pool.cluster.Spec.Kafka.Listeners {
			declare(l, true, false)
		}
		if pool.cluster.Spec.Kafka.Rack != nil {
			settings["broker.rack"] = RackReference
		}
	}
	bound := strings.Join(listeners, ",")
	maps.Copy(settings, fields{
		"listeners":                      bound,
		"advertised.listeners":           strings.ReplaceAll(bound, "0.0.0.0", pool.hostname(id)),
		"listener.security.protocol.map": strings.Join(protocols, ","),
	})

	var text []byte
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text = fmt.Appendf(text, "%s=%v\n", key, settings[key])
	}
	return string(text)
}
