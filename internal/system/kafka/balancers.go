package kafka

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/strimzi"
	"github.com/decant/decant/upgrade"
)

const (
	selfBalancingKey   = "confluent.balancer.enable"
	balancerTriggerKey = "confluent.balancer.heal.uneven.load.trigger"
	reportersKey       = "metric.reporters"
)

// findBalancers finds the other programs that can move this cluster's replicas: Cruise Control, and Confluent's
// self-balancing.
func (c *cluster) findBalancers(ctx context.Context, forwarder forwardingBroker, v *view, brokerPod *corev1.Pod) ([]observed.Balancer, error) {
	found, err := c.findCruiseControls(ctx, brokerPod, v.cruiseControlEvidence(forwarder.settings))
	if forwarder.settings.value(selfBalancingKey) != "true" {
		return found, err
	}
	setCommand := fmt.Sprintf("kafka-configs --bootstrap-server %s --entity-type brokers --entity-default --alter --add-config %s=",
		bootstrapServer(v), selfBalancingKey)
	balancer := observed.Balancer{
		Kind: upgrade.RivalConfluentBalancer, Subject: c.config.Ref.String(), Name: "Confluent's self-balancing",
		AutomaticAction: "moves replicas whenever the load is uneven",
		Fix: fmt.Sprintf("Turn it off with `%sfalse`, adding --command-config if the listener needs a login. "+
			"Set it to true again after the upgrade.", setCommand),
	}
	if forwarder.settings.value(balancerTriggerKey) != "ANY_UNEVEN_LOAD" {
		balancer.AutomaticAction, balancer.OnlyFillsNewBrokers = "fills every empty broker that joins", true
	}
	return append(found, balancer), err
}

// bootstrapServer returns a live broker's address, for use in a suggested command.
func bootstrapServer(v *view) string {
	broker := v.live[v.liveIDs()[0]]
	return addressOf(broker.Host, broker.Port)
}

// conflictingAnomalies are the anomalies that Decant's moves can make Cruise Control detect: uneven load, a slow
// broker, and a partition with an extra replica. To heal an anomaly, Cruise Control cancels all other reassignments and
// starts its own.
var conflictingAnomalies = []string{"goal_violation", "metric_anomaly", "topic_anomaly"}

var disableSelfHealingPath = "admin?disable_self_healing_for=" + strings.Join(conflictingAnomalies, ",")

// cruiseControlEvidence names the broker setting or the topic that shows that Cruise Control watches the cluster, or
// returns "" if there is none. A Cruise Control topic counts only if it has data, because an empty topic may be left
// from an earlier installation.
func (v *view) cruiseControlEvidence(brokerSettings configValues) string {
	if mentionsCruiseControl(brokerSettings.value(reportersKey)) {
		return "the brokers' " + reportersKey
	}
	for _, p := range v.partitions {
		if p.bytes > 0 && (strings.HasPrefix(p.Topic, "__") || strings.HasPrefix(p.Topic, "strimzi.")) && mentionsCruiseControl(p.Topic) {
			return "topic " + p.Topic
		}
	}
	return ""
}

func mentionsCruiseControl(text string) bool {
	return strings.Contains(strings.ToLower(strings.ReplaceAll(text, "-", "")), "cruisecontrol")
}

// findCruiseControls looks for Cruise Control's pods in the cluster's namespace. evidence is the result of
// cruiseControlEvidence. If there is evidence but no pod with a readable configuration, the result says that
// self-healing may be on.
func (c *cluster) findCruiseControls(ctx context.Context, brokerPod *corev1.Pod, evidence string) (found []observed.Balancer, _ error) {
	pods, err := c.config.Kube.Pods(ctx, c.config.Ref.Namespace)
	if err != nil {
		return nil, err
	}
	for i := range pods {
		pod := &pods[i]
		server := cruiseControlContainer(pod)
		if server == nil || c.config.IsBroker(pod) || operatorResourceOf(pod) != "" && operatorResourceOf(pod) != operatorResourceOf(brokerPod) {
			continue
		}
		balancer := observed.Balancer{Kind: upgrade.RivalCruiseControl, Subject: inventory.NameOf(pod), Name: "Cruise Control"}
		if pod.Labels[strimzi.ClusterLabel] != "" { // Strimzi does not allow self-healing, so the settings need not be read
			found = append(found, balancer)
			continue
		}
		settings := readCruiseControlSettings(ctx, c.config.Container(pod, *server))
		namesThisCluster := strings.Contains(settings["bootstrap.servers"], c.config.Ref.Name)
		if settings != nil && (evidence != "" || namesThisCluster || operatorResourceOf(pod) != "") {
			found = append(found, withSelfHealing(balancer, pod, settings))
		}
	}
	if len(found) > 0 || evidence == "" {
		return found, nil
	}
	return []observed.Balancer{{
		Kind: upgrade.RivalCruiseControl, Subject: c.config.Ref.String(), Name: "Cruise Control", NeedsConfirmation: true,
		AutomaticAction: "may have self-healing on: " + evidence + " shows that it watches the cluster, and Decant cannot read its configuration",
		Fix: "Check that its self-healing is off, or turn that off with " +
			"`curl -X POST 'http://HOST:PORT/kafkacruisecontrol/" + disableSelfHealingPath + "'`.",
	}}, nil
}

// operatorResourceOf returns the name of the Strimzi or Koperator resource that a pod belongs to, or "".
func operatorResourceOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[strimzi.ClusterLabel], pod.Labels["kafka_cr"])
}

// cruiseControlContainer returns the container that runs Cruise Control, or nil. A Pending pod counts too, because a drain may
// have just evicted the previous pod.
func cruiseControlContainer(pod *corev1.Pod) *corev1.Container {
	for i, container := range pod.Spec.Containers {
		if !inventory.PodFinished(pod) && mentionsCruiseControl(container.Name+" "+container.Image+" "+system.CommandLine(&container)) {
			return &pod.Spec.Containers[i]
		}
	}
	return nil
}

// readCruiseControlSettings returns Cruise Control's settings, or nil if no ConfigMap of the container has them.
func readCruiseControlSettings(ctx context.Context, server system.Container) map[string]string {
	for _, mount := range server.VolumeMounts {
		if !server.IsConfigMapMount(mount) {
			continue
		}
		files, _ := server.Files(ctx, mount.MountPath) // the error is ignored, because the caller handles unknown settings
		for name, content := range sortedByKey(files) {
			if path.Base(name) == "cruisecontrol.properties" {
				return system.ParseProperties(system.TrimText(string(content)))
			}
		}
	}
	return nil
}

// withSelfHealing returns the balancer, marked as needing confirmation if its settings turn on self-healing for any of
// the conflictingAnomalies.
func withSelfHealing(balancer observed.Balancer, pod *corev1.Pod, settings map[string]string) observed.Balancer {
	healedAnomalies := slices.DeleteFunc(slices.Clone(conflictingAnomalies), func(anomaly string) bool {
		value := cmp.Or(settings["self.healing."+strings.ReplaceAll(anomaly, "_", ".")+".enabled"], settings["self.healing.enabled"], "false")
		// Only the literal "false" counts as off. Another value, such as a variable that only Cruise Control can
		// expand, may mean true.
		return strings.EqualFold(strings.TrimSpace(value), "false")
	})
	if notifier := settings["anomaly.notifier.class"]; len(healedAnomalies) == 0 || notifier == "" || strings.Contains(notifier, "NoopNotifier") {
		return balancer
	}
	port, prefix := cmp.Or(settings["webserver.http.port"], "9090"), cmp.Or(settings["webserver.api.urlprefix"], "/kafkacruisecontrol/*")
	balancer.NeedsConfirmation, balancer.AutomaticAction = true, "is configured for self-healing of "+strings.Join(healedAnomalies, ", ")
	balancer.Fix = fmt.Sprintf("Turn self-healing off in its cruisecontrol.properties, and restart it. "+
		"To turn it off only until its pod restarts, run `kubectl -n %s port-forward %s %s` and `curl -X POST 'http://localhost:%[3]s%s%s'`.",
		pod.Namespace, pod.Name, port, strings.TrimSuffix(prefix, "*"), disableSelfHealingPath)
	return balancer
}
