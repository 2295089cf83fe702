package drain_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

// newWorld has a provider that replaces machines, and treats a pod with the image kafka as a broker.
func newWorld() *plantest.World {
	w := plantest.ThreeBrokers()
	w.MachineAction = model.MachineReplace
	w.AddNode("new-1", "")
	w.LooksLikeMember = func(pod *corev1.Pod) bool {
		return pod.Labels["app"] == "kafka" || len(pod.Spec.Containers) > 0 && pod.Spec.Containers[0].Image == "kafka"
	}
	return w
}

// addBlockingPDB gives a pod a PodDisruptionBudget that never allows its eviction.
func addBlockingPDB(w *plantest.World, pod *corev1.Pod, name string) *policyv1.PodDisruptionBudget {
	pod.Labels["only"] = pod.Name
	w.PDBs = append(w.PDBs, policyv1.PodDisruptionBudget{
		ObjectMeta: plantest.ObjectMeta(pod.Namespace, name), Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"only": pod.Name}}},
		Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, DesiredHealthy: 1},
	})
	return &w.PDBs[len(w.PDBs)-1]
}

// addCloudNativePG puts the primary on the first node.
func addCloudNativePG(w *plantest.World, storage string, nodes ...string) {
	for i, node := range nodes {
		pod := w.AddAppPod("Cluster", "db", node, storage+":pgdata:/var/lib/postgresql/data", "emptyDir:scratch-data:/controller", "memory:shm:/dev/shm")
		pod.Labels["cnpg.io/cluster"], pod.Labels["cnpg.io/instanceRole"] = "db", "replica"
		if i == 0 {
			pod.Labels["cnpg.io/instanceRole"] = "primary"
			addBlockingPDB(w, pod, "db-primary").OwnerReferences = pod.OwnerReferences
		}
	}
}

func addLonghorn(w *plantest.World, nodes ...string) {
	for _, node := range nodes {
		w.AddAppPod("DaemonSet", "longhorn-manager", node, "host:dev:/dev/", "host:longhorn:/var/lib/longhorn/")
		pod := w.AddAppPod("InstanceManager", "instance-manager-"+node, node, "host:host:/")
		pod.Labels["longhorn.io/component"] = "instance-manager"
		addBlockingPDB(w, pod, pod.Name)
	}
}

// describeLosses formats a plan's losses, with one line for each workload.
func describeLosses(plan upgrade.Plan) (lines []string) {
	for _, data := range plan.Losses {
		lines = append(lines, fmt.Sprint(data.Kind, " ", data.Workload, " ", data.Volumes))
	}
	return lines
}

func describeScratch(plan upgrade.Plan) (lines []string) {
	for _, space := range plan.Scratch {
		lines = append(lines, fmt.Sprint(space.Workload, " ", space.Volumes))
	}
	return lines
}

// Each installation has the volumes that its chart or operator gives it, and is on node new-0.
func TestTheLossesOfRealInstallations(t *testing.T) {
	one := func(kind, name string, volumes ...string) func(*plantest.World) {
		return func(w *plantest.World) { w.AddAppPod(kind, name, "new-0", volumes...) }
	}
	all := func(steps ...func(*plantest.World)) func(*plantest.World) {
		return func(w *plantest.World) {
			for _, step := range steps {
				step(w)
			}
		}
	}
	for name, c := range map[string]struct {
		arrange       func(*plantest.World)
		lost, scratch []string
	}{
		"CoreDNS, cert-manager, istiod and the Redpanda operator": {arrange: all(one("Deployment", "coredns"), one("Deployment", "istiod", "memory:local-certs:/var/run/secrets/istio-dns"))},
		"metrics-server":         {arrange: one("Deployment", "metrics-server", "emptyDir:tmp:/tmp"), scratch: []string{"apps/metrics-server [tmp]"}},
		"the EBS CSI controller": {arrange: one("Deployment", "ebs", "emptyDir:socket-dir:/var/lib/csi/sockets/pluginproxy/"), scratch: []string{"apps/ebs [socket-dir]"}},
		"Argo CD": {
			arrange: all(
				one("StatefulSet", "controller", "emptyDir:argocd-home:/home/argocd", "emptyDir:argocd-application-controller-tmp:/tmp"),
				one("Deployment", "dex", "emptyDir:static-files:/shared", "emptyDir:dexconfig:/tmp"),
				one("Deployment", "repo-server", "emptyDir:gpg-keyring:/app/config/gpg/keys", "emptyDir:helm-working-dir:/helm-working-dir"),
			),
			scratch: []string{"apps/controller [argocd-application-controller-tmp argocd-home]", "apps/dex [dexconfig static-files]", "apps/repo-server [gpg-keyring helm-working-dir]"},
		},
		"Datadog": {
			arrange: all(
				one("DaemonSet", "agent", "emptyDir:logdatadog:/var/log/datadog", "host:dsdsocket:/var/run/datadog", "host:debugfs:/sys/kernel/debug"),
				one("Deployment", "cluster-agent", "emptyDir:datadogrun:/opt/datadog-agent/run", "emptyDir:varlog:/var/log/datadog", "emptyDir:tmpdir:/tmp", "emptyDir:config:/etc/datadog-agent"),
			),
			scratch: []string{"apps/agent [logdatadog]", "apps/cluster-agent [config datadogrun tmpdir varlog]"},
		},
		"kube-prometheus, with persistence off": {
			arrange: all(
				one("Deployment", "grafana", "emptyDir:grafana-storage:/var/lib/grafana", "memory:tmp-plugins:/tmp"),
				one("Deployment", "adapter", "emptyDir:tmpfs:/tmp", "emptyDir:volume-serving-cert:/var/run/serving-cert"),
				one("StatefulSet", "prometheus-k8s", "emptyDir:prometheus-k8s-db:/prometheus", "memory:config-out:/etc/prometheus/config_out"),
			),
			lost:    []string{"Deployment apps/grafana [emptyDir grafana-storage]", "StatefulSet apps/prometheus-k8s [emptyDir prometheus-k8s-db]"},
			scratch: []string{"apps/adapter [tmpfs volume-serving-cert]"},
		},
		"GKE's metrics collector": {
			arrange: func(w *plantest.World) {
				w.AddAppPod("DaemonSet", "collector", "new-0", "emptyDir:storage:/prometheus/data").Namespace = "gmp-system"
			},
			scratch: []string{"gmp-system/collector [storage]"},
		},
		"a pod with Istio's sidecar": {
			arrange: one("StatefulSet", "shop", "emptyDir:istio-data:/var/lib/istio/data:istio-proxy", "emptyDir:workload-socket:/var/run/secrets/workload-spiffe-uds:istio-proxy"),
			scratch: []string{"apps/shop [istio-data workload-socket]"},
		},
		"CloudNativePG on network disks": {arrange: func(w *plantest.World) { addCloudNativePG(w, "network", "new-0", "new-1") }, scratch: []string{"apps/db [scratch-data]"}},
		"CloudNativePG on local disks": {
			arrange: func(w *plantest.World) { addCloudNativePG(w, "local", "new-0", "new-1") },
			lost:    []string{"Cluster apps/db [PVC pgdata-db-0]"}, scratch: []string{"apps/db [scratch-data]"},
		},
		"ECK, cass-operator and Bitnami's etcd": {
			arrange: all(
				one("StatefulSet", "es", "local:data:/usr/share/elasticsearch/data", "emptyDir:elasticsearch-logs:/usr/share/elasticsearch/logs"),
				one("StatefulSet", "cassandra", "local:data:/var/lib/cassandra", "emptyDir:server-config:/config"),
				one("StatefulSet", "etcd", "local:data:/bitnami/etcd", "emptyDir:empty-dir:/opt/bitnami/etcd/conf/"),
			),
			lost:    []string{"StatefulSet apps/cassandra [PVC data-cassandra-0]", "StatefulSet apps/es [PVC data-es-0]", "StatefulSet apps/etcd [PVC data-etcd-0]"},
			scratch: []string{"apps/cassandra [server-config]", "apps/es [elasticsearch-logs]", "apps/etcd [empty-dir]"},
		},
		"kubeadm's etcd": {
			arrange: one("Node", "etcd", "host:etcd-certs:/etc/kubernetes/pki/etcd", "host:etcd-data:/var/lib/etcd"),
			lost:    []string{"static pod apps/etcd [hostPath /var/lib/etcd]"},
		},
		"Longhorn": {
			arrange: func(w *plantest.World) { addLonghorn(w, "new-0", "new-1") },
			lost:    []string{"InstanceManager apps/instance-manager-new-0 [hostPath /]", "DaemonSet apps/longhorn-manager [hostPath /var/lib/longhorn]"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.arrange(w)
			plan := w.Plan("new-0")
			require.Equal(t, c.lost, describeLosses(plan))
			require.Equal(t, c.scratch, describeScratch(plan))
			require.Len(t, plan.Blockers, len(c.lost))

			for i, blocker := range plan.Blockers {
				require.Equal(t, upgrade.ReasonLocalData, blocker.Reason)
				require.Contains(t, blocker.Fix, "--allow-data-loss-of "+blocker.Subject+" ")
				w.Request.AllowDataLossOf = append(w.Request.AllowDataLossOf, blocker.Subject)
				allowed := w.Plan("new-0")
				require.Equal(t, plan.Blockers[i+1:], allowed.Blockers, "a name covers that workload and no other")
				require.Equal(t, c.lost, describeLosses(allowed), "and the loss is still named")
			}

			w.Request.AllowDataLossOf, w.Request.Disk, w.MachineAction = nil, upgrade.DiskKeep, model.MachineReboot
			for _, line := range describeLosses(w.Plan("new-0")) {
				require.Contains(t, line, "emptyDir", "only what goes with a pod is lost while the disks are kept")
			}
		})
	}
}

func TestAnEmptyDirBlocksOnlyIfItHoldsData(t *testing.T) {
	w := newWorld()
	w.AddAppPod("Deployment", "addon", "new-0", "emptyDir:tmp:/tmp")
	require.Empty(t, w.Plan("new-0").Blockers)

	// Even a broker that Decant does not recognize is not erased without a blocker.
	w.AddAppPod("StatefulSet", "bus", "new-0", "emptyDir:data:/var/lib/kafka/data")
	plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: "apps/bus: this StatefulSet would lose its data in emptyDir data on new-0"}.Check(t, w.Plan("new-0").Blockers)
}

func TestTheDataOfAStaticEtcdPodBlocks(t *testing.T) {
	w := newWorld()
	w.AddAppPod("Node", "etcd", "new-0", "host:etcd-data:/var/lib/etcd")
	w.AddAppPod("Node", "etcd", "new-1", "host:etcd-data:/var/lib/etcd")
	plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: "apps/etcd: this static pod would lose its data in hostPath /var/lib/etcd on new-0, new-1"}.Check(t, w.Plan("new-0", "new-1").Blockers)
	require.NotEmpty(t, plantest.MachineBlockers(w.Snapshot, w.Node("new-0"), model.Allowances{EmptyDirs: true}, nil), "the last check before the machine goes sees it too")
	require.Empty(t, plantest.MachineBlockers(w.Snapshot, w.Node("new-0"), model.Allowances{Workloads: []string{"apps/etcd"}}, nil))
}

func TestAPDBThatItsOperatorLiftsAtTheCordonDoesNotBlock(t *testing.T) {
	const never = "can never be evicted"
	for name, s := range map[string]plantest.Case{
		"CloudNativePG":                   {Arrange: func(w *plantest.World) { addCloudNativePG(w, "network", "new-0", "new-1") }},
		"its replica is on the same node": {Arrange: func(w *plantest.World) { addCloudNativePG(w, "network", "new-0", "new-0") }},
		"Longhorn":                        {Arrange: func(w *plantest.World) { addLonghorn(w, "new-0", "new-1") }},
		"it has no replica":               {Arrange: func(w *plantest.World) { addCloudNativePG(w, "network", "new-0") }, WantReason: upgrade.ReasonEviction, WantText: never},
		"it has only a pooler": {Arrange: func(w *plantest.World) {
			addCloudNativePG(w, "network", "new-0")
			w.AddAppPod("Deployment", "pooler", "new-1").Labels["cnpg.io/cluster"] = "db"
		}, WantReason: upgrade.ReasonEviction, WantText: never},
		"the PDB is not the operator's": {Arrange: func(w *plantest.World) {
			addCloudNativePG(w, "network", "new-0", "new-1")
			w.PDBs[0].OwnerReferences = nil
		}, WantReason: upgrade.ReasonEviction, WantText: never},
		"the PDB is another operator's": {Arrange: func(w *plantest.World) {
			pod := w.AddAppPod("Cluster", "db", "new-0")
			addBlockingPDB(w, pod, "db").OwnerReferences = pod.OwnerReferences
			w.AddAppPod("Cluster", "db", "new-1")
		}, WantReason: upgrade.ReasonEviction, WantText: never},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.Request.AllowLocalDataLoss = true
			s.Arrange(w)
			plan := w.Plan("new-0", "new-1")
			s.Check(t, plan.Blockers)
			if s.WantReason == "" {
				require.Contains(t, strings.Join(plan.Notes, "\n"), "the drain waits for that")
				require.False(t, plan.EarlyCordon, "the operator fails over only to a node that is not cordoned")
			}
		})
	}
}
