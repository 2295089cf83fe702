package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/upgrade"
)

// advertise gives each broker an outside listener. In the host, POD stands for its pod's name.
func (w *world) advertise(host string) {
	for name, answer := range w.found.Answers {
		answer.Identity.Advertised = []address.Listener{{Name: "default", Host: strings.ReplaceAll(host, "POD", name), Port: 31092}}
		w.found.Answers[name] = answer
	}
}

// useRedpandaChart mounts a start-up script with one list of outside addresses.
func (w *world) useRedpandaChart(addresses ...string) {
	script := "rpk set redpanda.advertised_kafka_api[0] inside\nADVERTISED_KAFKA_ADDRESSES=()\n"
	for _, entry := range addresses {
		script += fmt.Sprintf("ADVERTISED_KAFKA_ADDRESSES+=(\"{%s}\")\n", entry)
	}
	w.found.Setup.Scripts = map[string]string{"broker-configurator": script + `rpk set outside "${ADVERTISED_KAFKA_ADDRESSES[$POD_ORDINAL]}"`}
	w.set().Spec.Template.Spec = corev1.PodSpec{
		Volumes: []corev1.Volume{{Name: "script", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "broker-configurator"}}}},
		InitContainers: []corev1.Container{{
			Env: []corev1.EnvVar{{Name: "CONFIGURATOR_SCRIPT", Value: "/scripts/configurator.sh"}}, VolumeMounts: []corev1.VolumeMount{{Name: "script", MountPath: "/scripts"}},
		}},
	}
}

func (w *world) useChartDefaults() {
	w.useRedpandaChart("${SERVICE_NAME}", "${SERVICE_NAME}", "${SERVICE_NAME}")
	w.advertise("POD")
}

func (w *world) addLoadBalancers(externalDNS bool) {
	for _, name := range w.found.Pods {
		w.pod(name).Labels[appsv1.StatefulSetPodNameLabel] = name
		service := corev1.Service{ObjectMeta: meta(namespace, "lb-"+name)}
		service.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{appsv1.StatefulSetPodNameLabel: name}}
		if externalDNS {
			service.Annotations = map[string]string{"external-dns.alpha.kubernetes.io/hostname": name + ".example.com"}
		}
		w.found.Setup.Services = append(w.found.Setup.Services, service)
	}
	w.advertise("POD.example.com")
}

// useNodePort has a name for each broker that must point to its node.
func (w *world) useNodePort() {
	w.found.Setup.Services = []corev1.Service{{ObjectMeta: meta(namespace, "external"), Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "broker"}, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal, Ports: []corev1.ServicePort{{NodePort: 31092}},
	}}}
	w.advertise("POD.example.com")
}

func (w *world) confirm(pods string) { w.set().Annotations = map[string]string{Reachable: pods} }

func mountKeys(keys ...string) func(*world) {
	return func(w *world) {
		w.found.Setup.SecretKeys = map[string][]string{"stores": keys}
		w.set().Spec.Template.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
			Sources: []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "stores"}}}},
		}}}}
	}
}

func TestAStrimziBrokerThatKeepsItsIDMustNotAdvertiseItsOldMachine(t *testing.T) {
	w := strimziWorld()
	listener := KafkaListener{Name: "external", Type: "nodeport"}
	listener.Configuration.Brokers = []BrokerOverride{{Broker: 0, AdvertisedHost: "10.0.0.1"}}
	w.Kafkas[0].Spec.Kafka.Listeners, w.request.Disk = []KafkaListener{listener}, upgrade.DiskRebuild
	situation{reason: upgrade.ReasonAddress, says: "annotate --overwrite kafka events decant/reachable=events-brokers-0`"}.check(t, w.plan("old-0").Blockers)
	assert.Empty(t, w.plan("old-1").Blockers)
	w.Kafkas[0].Annotations = map[string]string{Reachable: "events-brokers-0"}
	assert.Empty(t, w.plan("old-0").Blockers)
}

func TestAnAddressThatOnlyTheUserCanSupplyBlocks(t *testing.T) {
	checkPlans(t, map[string]situation{
		"the chart's defaults": {arrange: (*world).useChartDefaults},
		"external-dns":         {arrange: func(w *world) { w.addLoadBalancers(true) }},
		"records of the user":  {func(w *world) { w.addLoadBalancers(false) }, upgrade.ReasonAddress, "broker-3 would advertise broker-3.example.com"},
		"records that are confirmed": {arrange: func(w *world) {
			w.addLoadBalancers(false)
			w.confirm("broker-4, broker-3")
		}},
		"listed addresses": {func(w *world) { w.useRedpandaChart("a", "b", "c") }, upgrade.ReasonAddress, "have none for the surge broker broker-3"},
		"listed addresses, which no confirmation adds to": {func(w *world) {
			w.useRedpandaChart("a", "b", "c")
			w.confirm("broker-3")
		}, upgrade.ReasonAddress, "have none"},
		"a variable with a port for each broker, which no confirmation adds to": {func(w *world) {
			for i, name := range w.found.Pods {
				answer := w.found.Answers[name]
				answer.Identity.Advertised = []address.Listener{{Name: "default", Host: "kafka.example.com", Port: int32(30000 + i)}}
				w.found.Answers[name] = answer
			}
			w.set().Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "PORTS", Value: "30000,30001,30002"}}}}
			w.confirm("broker-3")
		}, upgrade.ReasonAddress, "the variable PORTS lists one value for each broker"},
		"a certificate for each broker":    {mountKeys("broker-0.jks", "broker-1.jks", "broker-2.jks", "ca.jks"), upgrade.ReasonAddress, "Add broker-3.jks to that Secret"},
		"and one for the surge broker":     {arrange: mountKeys("broker-0.jks", "broker-1.jks", "broker-2.jks", "broker-3.jks")},
		"certificates for each controller": {arrange: mountKeys("controller-0.jks", "controller-1.jks", "controller-2.jks", "shared.jks")},
		"a key that only one broker has":   {arrange: mountKeys("broker-0.jks")},
		"an unknown script": {func(w *world) {
			w.useChartDefaults()
			w.found.Setup.Scripts["broker-configurator"] = "exec ./ours"
		}, upgrade.ReasonAddress, "does not know the start-up script"},
		"Services that cannot be read": {func(w *world) { w.found.Setup.Err = errors.New("forbidden") }, upgrade.ReasonAddress, "forbidden"},
		"an address that is tied to the machine": {func(w *world) {
			w.useNodePort()
			w.confirm("broker-3")
		}, upgrade.ReasonAddress, "broker-0.example.com points to the node"},
		"the same, for a network disk": {func(w *world) {
			w.useNodePort()
			w.storeOn(networkVolume())
		}, upgrade.ReasonAddress, "points to the node"},
		"the same, confirmed": {arrange: func(w *world) {
			w.useNodePort()
			w.confirm("broker-0,broker-3")
		}},
		"the same, while the pod stays on its machine": {arrange: func(w *world) {
			w.useNodePort()
			w.keepDisks()
		}},
	})
}

func TestOneCommandConfirmsEveryBrokerAndKeepsEarlierConfirmations(t *testing.T) {
	w := threeBrokers()
	w.useNodePort()
	w.confirm("broker-3")
	assert.Contains(t, w.plan("old-0").Blockers[0].Fix, "`kubectl -n streaming annotate --overwrite statefulset broker decant/reachable=broker-3,broker-0,broker-1,broker-2`")
}

func TestThePlanSaysWhatASurgeBrokerIsGiven(t *testing.T) {
	w := threeBrokers()
	require.False(t, w.nextWave("old-0").Surges[0].NeedsObjects())

	w.useChartDefaults()
	surge := w.nextWave("old-0").Surges[0]
	assert.Equal(t, "broker-configurator", surge.Script)
	assert.Contains(t, strings.Join(w.plan("old-0").Notes, "\n"), "counts that listener as unused")

	w.addLoadBalancers(true)
	assert.Equal(t, []string{"lb-broker-3"}, w.nextWave("old-0").Surges[0].Services)
	assert.NotContains(t, strings.Join(w.plan("old-0").Notes, "\n"), "unused")
}

func TestFurtherBrokersAreAskedOnlyForAnOutsideListener(t *testing.T) {
	w := newWorld("", "", "", "", "")
	w.found.Answers = map[string]Answer{"broker-1": w.found.Answers["broker-1"]}
	assert.Empty(t, w.PodsToCompare(w.found))
	w.advertise("POD.example.com")
	assert.Equal(t, []string{"broker-0", "broker-2"}, w.PodsToCompare(w.found))
}

func TestCombinedNodesGetABrokerOnlyCopyOfTheirStatefulSet(t *testing.T) {
	w := threeBrokers()
	for i, pod := range w.found.Pods {
		w.found.State.Voters = append(w.found.State.Voters, Voter{ID: int32(10 + i), Pod: pod, CaughtUp: true, Leader: i == 2})
	}
	w.set().Spec.Selector = w.pod("broker-0").Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector
	w.set().Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{
		{Name: "KAFKA_PROCESS_ROLES", Value: "broker,controller"}, {Name: "KAFKA_CONTROLLER_LISTENER_NAMES", Value: "C"}, {Name: "KAFKA_LISTENERS", Value: "B://:9092,C://:9093"},
	}}}
	w.addLoadBalancers(true)
	require.Empty(t, w.plan("old-0").Blockers)
	assert.Equal(t, []Surge{{
		Cluster: w.found.Ref, StatefulSet: "surge-broker", CopyOf: "broker", Like: "broker-0", Beside: "old-0",
		Pods: []string{"surge-broker-3"}, Services: []string{"lb-surge-broker-3"}, Brokers: 1, Hosts: 1,
	}}, w.nextWave("old-0").Surges)

	w.addClaim("datadir-surge-broker-3", networkVolume())
	situation{reason: upgrade.ReasonSurge, says: "left over"}.check(t, w.plan("old-0").Blockers)

	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: meta(namespace, "surge-broker"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(1))}})
	assert.Contains(t, w.plan("old-0").Blockers[0].Message, "did not create this object")
}
