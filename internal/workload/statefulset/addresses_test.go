package statefulset_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/internal/workload/statefulset"
	"github.com/decant/decant/upgrade"
)

// advertise gives each broker an outside listener. In the host, POD stands for its pod's name.
func advertise(w *plantest.World, host string) {
	for name, answer := range w.Cluster.Identities {
		answer.Identity.Advertised = []address.Listener{{Name: "default", Host: strings.ReplaceAll(host, "POD", name), Port: 31092}}
		w.Cluster.Identities[name] = answer
	}
}

// useRedpandaChart mounts a start-up script with one list of outside addresses.
func useRedpandaChart(w *plantest.World, addresses ...string) {
	script := "rpk set redpanda.advertised_kafka_api[0] inside\nADVERTISED_KAFKA_ADDRESSES=()\n"
	for _, entry := range addresses {
		script += fmt.Sprintf("ADVERTISED_KAFKA_ADDRESSES+=(\"{%s}\")\n", entry)
	}
	w.Cluster.PodSetup.Scripts = map[string]string{"broker-configurator": script + `rpk set outside "${ADVERTISED_KAFKA_ADDRESSES[$POD_ORDINAL]}"`}
	w.FirstStatefulSet().Spec.Template.Spec = corev1.PodSpec{
		Volumes: []corev1.Volume{{Name: "script", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "broker-configurator"}}}},
		InitContainers: []corev1.Container{{
			Env: []corev1.EnvVar{{Name: "CONFIGURATOR_SCRIPT", Value: "/scripts/configurator.sh"}}, VolumeMounts: []corev1.VolumeMount{{Name: "script", MountPath: "/scripts"}},
		}},
	}
}

func useChartDefaults(w *plantest.World) {
	useRedpandaChart(w, "${SERVICE_NAME}", "${SERVICE_NAME}", "${SERVICE_NAME}")
	advertise(w, "POD")
}

func addLoadBalancers(w *plantest.World, externalDNS bool) {
	for _, name := range w.Cluster.Pods {
		w.PodNamed(name).Labels[appsv1.StatefulSetPodNameLabel] = name
		service := corev1.Service{ObjectMeta: plantest.ObjectMeta(plantest.Namespace, "lb-"+name)}
		service.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{appsv1.StatefulSetPodNameLabel: name}}
		if externalDNS {
			service.Annotations = map[string]string{"external-dns.alpha.kubernetes.io/hostname": name + ".example.com"}
		}
		w.Cluster.PodSetup.Services = append(w.Cluster.PodSetup.Services, service)
	}
	advertise(w, "POD.example.com")
}

// useNodePort gives each broker a DNS name that must point to its node.
func useNodePort(w *plantest.World) {
	w.Cluster.PodSetup.Services = []corev1.Service{{ObjectMeta: plantest.ObjectMeta(plantest.Namespace, "external"), Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "broker"}, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal, Ports: []corev1.ServicePort{{NodePort: 31092}},
	}}}
	advertise(w, "POD.example.com")
}

func confirm(w *plantest.World, pods string) {
	w.FirstStatefulSet().Annotations = map[string]string{address.ReachableAnnotation: pods}
}

func mountKeys(keys ...string) func(*plantest.World) {
	return func(w *plantest.World) {
		w.Cluster.PodSetup.SecretKeys = map[string][]string{"stores": keys}
		w.FirstStatefulSet().Spec.Template.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
			Sources: []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "stores"}}}},
		}}}}
	}
}

func TestAnAddressThatOnlyTheUserCanSupplyBlocks(t *testing.T) {
	plantest.CheckPlans(t, map[string]plantest.Case{
		"the chart's defaults":            {Arrange: useChartDefaults},
		"external-dns":                    {Arrange: func(w *plantest.World) { addLoadBalancers(w, true) }},
		"DNS records that the user keeps": {Arrange: func(w *plantest.World) { addLoadBalancers(w, false) }, WantReason: upgrade.ReasonAddress, WantText: "broker-3 would advertise broker-3.example.com"},
		"records that are confirmed": {Arrange: func(w *plantest.World) {
			addLoadBalancers(w, false)
			confirm(w, "broker-4, broker-3")
		}},
		"listed addresses": {Arrange: func(w *plantest.World) { useRedpandaChart(w, "a", "b", "c") }, WantReason: upgrade.ReasonAddress, WantText: "have none for the surge broker broker-3"},
		"listed addresses block despite a confirmation": {Arrange: func(w *plantest.World) {
			useRedpandaChart(w, "a", "b", "c")
			confirm(w, "broker-3")
		}, WantReason: upgrade.ReasonAddress, WantText: "have none"},
		"a variable with a port for each broker blocks despite a confirmation": {Arrange: func(w *plantest.World) {
			for i, name := range w.Cluster.Pods {
				answer := w.Cluster.Identities[name]
				answer.Identity.Advertised = []address.Listener{{Name: "default", Host: "kafka.example.com", Port: int32(30000 + i)}}
				w.Cluster.Identities[name] = answer
			}
			w.FirstStatefulSet().Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "PORTS", Value: "30000,30001,30002"}}}}
			confirm(w, "broker-3")
		}, WantReason: upgrade.ReasonAddress, WantText: "the variable PORTS lists one value for each broker"},
		"a certificate for each broker":          {Arrange: mountKeys("broker-0.jks", "broker-1.jks", "broker-2.jks", "ca.jks"), WantReason: upgrade.ReasonAddress, WantText: "Add broker-3.jks to that Secret"},
		"a certificate for the surge broker too": {Arrange: mountKeys("broker-0.jks", "broker-1.jks", "broker-2.jks", "broker-3.jks")},
		"certificates for each controller":       {Arrange: mountKeys("controller-0.jks", "controller-1.jks", "controller-2.jks", "shared.jks")},
		"a key that only one broker has":         {Arrange: mountKeys("broker-0.jks")},
		"an unknown script": {Arrange: func(w *plantest.World) {
			useChartDefaults(w)
			w.Cluster.PodSetup.Scripts["broker-configurator"] = "exec ./ours"
		}, WantReason: upgrade.ReasonAddress, WantText: "does not know the start-up script"},
		"Services that cannot be read": {Arrange: func(w *plantest.World) { w.Cluster.PodSetup.ReadErr = errors.New("forbidden") }, WantReason: upgrade.ReasonAddress, WantText: "forbidden"},
		"an address that is tied to the machine": {Arrange: func(w *plantest.World) {
			useNodePort(w)
			confirm(w, "broker-3")
		}, WantReason: upgrade.ReasonAddress, WantText: "broker-0.example.com points to the node"},
		"a machine's address, with a network disk": {Arrange: func(w *plantest.World) {
			useNodePort(w)
			w.SetFirstPersistentVolume(plantest.NetworkVolume())
		}, WantReason: upgrade.ReasonAddress, WantText: "points to the node"},
		"a machine's address, confirmed": {Arrange: func(w *plantest.World) {
			useNodePort(w)
			confirm(w, "broker-0,broker-3")
		}},
		"a machine's address, while the pod stays there": {Arrange: func(w *plantest.World) {
			useNodePort(w)
			w.KeepDisks()
		}},
	})
}

func TestOneCommandConfirmsEveryBrokerAndKeepsEarlierConfirmations(t *testing.T) {
	w := plantest.ThreeBrokers()
	useNodePort(w)
	confirm(w, "broker-3")
	assert.Contains(t, w.Plan("old-0").Blockers[0].Fix, "`kubectl -n streaming annotate --overwrite statefulset broker decant/reachable=broker-3,broker-0,broker-1,broker-2`")
}

func TestThePlanSaysWhatASurgeBrokerIsGiven(t *testing.T) {
	w := plantest.ThreeBrokers()
	require.False(t, w.NextWave("old-0").Surges[0].NeedsObjects())

	useChartDefaults(w)
	surge := w.NextWave("old-0").Surges[0]
	assert.Equal(t, "broker-configurator", surge.ScriptSecret)
	assert.Contains(t, strings.Join(w.Plan("old-0").Notes, "\n"), "treats that listener as unused")

	addLoadBalancers(w, true)
	assert.Equal(t, []string{"lb-broker-3"}, w.NextWave("old-0").Surges[0].Services)
	assert.NotContains(t, strings.Join(w.Plan("old-0").Notes, "\n"), "unused")
}

func TestFurtherBrokersAreAskedOnlyForAnOutsideListener(t *testing.T) {
	w := plantest.NewWorld("", "", "", "", "")
	w.Cluster.Identities = map[string]observed.IdentityResult{"broker-1": w.Cluster.Identities["broker-1"]}
	assert.Empty(t, statefulset.PodsToAskForListeners(w.Objects, w.Cluster))
	advertise(w, "POD.example.com")
	assert.Equal(t, []string{"broker-0", "broker-2"}, statefulset.PodsToAskForListeners(w.Objects, w.Cluster))
}

func TestCombinedNodesGetABrokerOnlyCopyOfTheirStatefulSet(t *testing.T) {
	w := plantest.ThreeBrokers()
	for i, pod := range w.Cluster.Pods {
		w.Cluster.State.Voters = append(w.Cluster.State.Voters, model.Voter{ID: int32(10 + i), Pod: pod, CaughtUp: true, Leader: i == 2})
	}
	w.FirstStatefulSet().Spec.Selector = w.PodNamed("broker-0").Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector
	w.FirstStatefulSet().Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{
		{Name: "KAFKA_PROCESS_ROLES", Value: "broker,controller"}, {Name: "KAFKA_CONTROLLER_LISTENER_NAMES", Value: "C"}, {Name: "KAFKA_LISTENERS", Value: "B://:9092,C://:9093"},
	}}}
	addLoadBalancers(w, true)
	require.Empty(t, w.Plan("old-0").Blockers)
	assert.Equal(t, []model.Surge{{
		Cluster: w.Cluster.Ref, StatefulSet: "surge-broker", CopyOf: "broker", ModelPod: "broker-0", ModelNode: "old-0",
		Pods: []string{"surge-broker-3"}, Services: []string{"lb-surge-broker-3"}, Brokers: 1, MachinesNeeded: 1,
	}}, w.NextWave("old-0").Surges)

	w.AddPVC("datadir-surge-broker-3", plantest.NetworkVolume())
	plantest.Case{WantReason: upgrade.ReasonSurge, WantText: "left over"}.Check(t, w.Plan("old-0").Blockers)

	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: plantest.ObjectMeta(plantest.Namespace, "surge-broker"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(1))}})
	assert.Contains(t, w.Plan("old-0").Blockers[0].Message, "did not create this object")
}
