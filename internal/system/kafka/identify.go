package kafka

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/address"
)

// Identify looks up the broker id that is registered at the pod's address, and asks the pod for that broker's
// configuration. A broker describes only its own configuration, so an answer confirms the id.
func (c *cluster) Identify(ctx context.Context, pod *corev1.Pod) (observed.Identity, error) {
	podClient, done, err := c.client.Pod(pod)
	if err != nil {
		return observed.Identity{}, err
	}
	defer done()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would mean all topics
	answer, err := request.RequestWith(ctx, podClient)
	if err != nil {
		return observed.Identity{}, fmt.Errorf("asking %s: %w", pod.Name, err)
	}
	registered, isRegistered := lists.Find(answer.Brokers, func(b kmsg.MetadataResponseBroker) bool { return inventory.HasAddress(pod, b.Host) })
	if !isRegistered || answer.ClusterID == nil {
		return observed.Identity{}, fmt.Errorf(
			"no unfenced broker advertises the DNS name or the IP address of %s on the listener that Decant uses", pod.Name)
	}
	id := registered.NodeID
	keys := []string{"node.id", "broker.id", "log.dirs", "log.dir", listenersKey, advertisedKey, "controller.listener.names"}
	settings, err := describeBroker(ctx, podClient, id, append(keys, modeKeys...)...)
	if err != nil {
		return observed.Identity{}, err
	}
	isKRaft, err := usesKRaft(settings)
	if err != nil {
		return observed.Identity{}, fmt.Errorf("%s: %w", pod.Name, err)
	}
	key := "broker.id"
	if isKRaft {
		key = "node.id"
	}
	// If ZooKeeper generated the id, broker.id is -1.
	if configuredID := settings.value(key); configuredID != fmt.Sprint(id) && (isKRaft || configuredID != "-1") {
		return observed.Identity{}, fmt.Errorf("broker %d is registered at the address of %s, whose %s is %q", id, pod.Name, key, configuredID)
	}
	identity := observed.Identity{ClusterID: *answer.ClusterID, BrokerID: id}
	identity.DataDirs = splitList(cmp.Or(settings.value("log.dirs"), settings.value("log.dir")))
	listeners := cmp.Or(settings.value(advertisedKey), settings.value(listenersKey))
	identity.Advertised = advertisedToClients(listeners, settings.value("controller.listener.names"))
	if !isKRaft || hasFixedDirectoryID(pod) {
		return identity, nil
	}
	quorum, err := describeQuorum(ctx, podClient)
	if err == nil {
		identity.DiskID, err = quorum.directoryIDOf(id)
	}
	if err != nil {
		return observed.Identity{}, fmt.Errorf("%s: %w", pod.Name, err)
	}
	return identity, nil
}

// hasFixedDirectoryID reports whether a pod formats an empty disk with --initial-controllers, as Bitnami's controllers
// do. That option gives every new disk the same directory id, so Decant cannot use the id to detect that the disk was
// wiped.
func hasFixedDirectoryID(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(container corev1.Container) bool {
		command := system.CommandLine(&container)
		return strings.Contains(command, "--initial-controllers") || slices.ContainsFunc(container.Env, func(variable corev1.EnvVar) bool {
			return strings.HasPrefix(variable.Name, "KAFKA_INITIAL_CONTROLLERS")
		})
	})
}

// advertisedToClients parses a list of NAME://host:port, and omits the controller's listeners.
func advertisedToClients(listeners, controllerNames string) []address.Listener {
	var advertised []address.Listener
	for _, entry := range splitList(listeners) {
		name, hostPort, _ := strings.Cut(entry, "://")
		host, port, _ := net.SplitHostPort(hostPort) // Kafka has validated the address
		number, _ := strconv.ParseInt(port, 10, 32)
		if !slices.Contains(splitList(controllerNames), name) {
			advertised = append(advertised, address.Listener{Name: name, Host: host, Port: int32(number)})
		}
	}
	return advertised
}
