package drain

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// podOf returns a pod with the given controller. An empty kind makes a bare pod, and the kind Node makes a static pod.
func podOf(kind, owner string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "etcd-cp-0"}, Spec: corev1.PodSpec{NodeName: "cp-0", Containers: []corev1.Container{{Name: "main"}}}}
	if kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: owner, Controller: new(true)}}
	}
	if kind == "Node" {
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	}
	return pod
}

func TestAWorkloadKeepsItsNameFromPodToPod(t *testing.T) {
	for _, c := range []struct{ kind, owner, hash, want string }{
		{"ReplicaSet", "web-5d9c7b6f4", "5d9c7b6f4", "Deployment apps/web"},
		{"ReplicaSet", "web-blue", "", "ReplicaSet apps/web-blue"},
		{"Job", "backup-29471220", "", "CronJob apps/backup"},
		{"Job", "migrate-2", "", "Job apps/migrate-2"},
		{"StatefulSet", "postgres", "", "StatefulSet apps/postgres"},
		{"DaemonSet", "longhorn-manager", "", "DaemonSet apps/longhorn-manager"},
		{"Cluster", "db", "", "Cluster apps/db"},
		{"Node", "cp-0", "", "static pod apps/etcd"},
		{"", "", "", "Pod apps/etcd-cp-0"},
	} {
		pod := podOf(c.kind, c.owner)
		pod.Labels = map[string]string{"pod-template-hash": c.hash}
		workload := inventory.WorkloadNameOf(pod)
		assert.Equal(t, c.want, workload.Kind+" "+workload.String())
	}
}

func TestWhichEmptyDirsHoldData(t *testing.T) {
	const deployment, set, bare = "ReplicaSet", "StatefulSet", ""
	besidePVC := func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
	}
	in := func(container string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Spec.Containers[0].Name = container }
	}
	inInit := func(policy *corev1.ContainerRestartPolicy) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, nil
			pod.Spec.InitContainers[0].RestartPolicy = policy
		}
	}
	for name, c := range map[string]struct {
		owner, volume, path string
		arrange             func(*corev1.Pod)
		data                bool
	}{
		"a Deployment's":                           {deployment, "work", "/work", nil, false},
		"a Job's":                                  {"Job", "work", "/work", nil, false},
		"a DaemonSet's":                            {"DaemonSet", "work", "/work", nil, false},
		"its name says data":                       {deployment, "pgdata", "/pg", nil, true},
		"its name says storage":                    {deployment, "storage-volume", "/x", nil, true},
		"its name has a number":                    {deployment, "data0", "/x", nil, true},
		"its path says data":                       {"Job", "tmp", "/srv/Data", nil, true},
		"a database's own directory":               {deployment, "vol", "/var/lib/mysql", nil, true},
		"a static pod's data":                      {"Node", "data", "/x", nil, true},
		"a word that only begins with data":        {deployment, "datadogrun", "/opt/datadog-agent/run", nil, false},
		"metadata":                                 {deployment, "pod-metadata", "/x", nil, false},
		"beside a PVC":                             {set, "work", "/work", besidePVC, false},
		"beside a PVC, under the database's name":  {set, "empty-dir", "/opt/bitnami/mongodb/conf", besidePVC, false},
		"beside a PVC, in the database's home":     {set, "erlang-cookie", "/var/lib/rabbitmq/", besidePVC, false},
		"beside a PVC, and it says data":           {set, "data", "/x", besidePVC, true},
		"all that a StatefulSet's pod has":         {set, "work", "/work", nil, true},
		"all that an operator's pod has":           {"Cluster", "work", "/work", nil, true},
		"a StatefulSet's configuration":            {set, "config-out", "/prometheus/out", nil, false},
		"a StatefulSet's home":                     {set, "argocd-home", "/home/argocd", nil, false},
		"a StatefulSet's sidecar's":                {set, "work", "/work", in("metrics-exporter"), false},
		"a StatefulSet's native sidecar's":         {set, "work", "/work", inInit(new(corev1.ContainerRestartPolicyAlways)), false},
		"a native sidecar's data":                  {deployment, "data", "/x", inInit(new(corev1.ContainerRestartPolicyAlways)), true},
		"a mesh proxy's, although it says data":    {set, "istio-data", "/var/lib/istio/data", in("istio-proxy"), false},
		"only an init container writes it":         {set, "work", "/work", inInit(nil), false},
		"a bare pod's, which no next pod restores": {bare, "tmp", "/tmp", nil, true},
		"a bare pod's mesh proxy's":                {bare, "istio-data", "/var/lib/istio/data", in("istio-proxy"), false},
	} {
		pod := podOf(c.owner, "owner")
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: c.volume, MountPath: c.path}}
		if c.arrange != nil {
			c.arrange(pod)
		}
		assert.Equal(t, c.data, emptyDirContainsData(pod, c.volume), name)
	}
}

func holdsData(pod *corev1.Pod, dir string, change ...func(*corev1.Volume, *corev1.VolumeMount)) bool {
	volume, mount := corev1.Volume{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}}, corev1.VolumeMount{Name: "host"}
	for _, one := range change {
		one(&volume, &mount)
	}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{mount}
	return hostPathContainsData(pod, volume, func(dir string) bool { return dir == "/mnt/with-volumes" })
}

// Each line has the paths to which a real daemon can write.
func TestTheLogSocketAndSystemPathsOfDaemonsHoldNoData(t *testing.T) {
	for daemon, paths := range map[string]string{
		"Calico":                  "/etc/cni/net.d /opt/cni/bin /run/xtables.lock /sys/fs/bpf /var/lib/calico /var/run/calico /var/run/nodeagent /var/log/calico/cni",
		"Cilium":                  "/proc/sys/net /run/cilium/cgroupv2 /var/run/cilium /var/run/netns",
		"Amazon's CNI":            "/var/log/aws-routed-eni /var/run/aws-node",
		"kindnet":                 "/var/lib/cni-kindnet /var/run/nri",
		"kube-proxy":              "/run/xtables.lock /var/lib/kube-proxy/kubeconfig /var/log/kube-proxy.log /lib/modules",
		"CSI node plugins":        "/dev /var/lib/kubelet/ /var/lib/kubelet/plugins/pd.csi.storage.gke.io/ /var/lib/kubelet/plugins_registry/ /var/lib/kubelet/pods /etc/udev /lib/udev /etc/lvm/backup",
		"a kubelet on a big disk": "/data-disk/kubelet /var/lib/k0s/kubelet /mnt/containerd",
		"Fluent Bit":              "/var/log /var/lib/docker/containers /var/fluent-bit/state /var/lib/google-fluentbit/pos-files",
		"Datadog":                 "/sys/kernel/debug /var/run/datadog /var/tmp/datadog-agent/system-probe/build /var/lib/datadog-agent/logs /opt/datadog-agent/run",
		"node-exporter":           "/ /proc /sys",
		"a static provisioner":    "/dev /dev/disk/kubernetes /mnt/with-volumes",
		"the control plane":       "/etc/kubernetes/pki /etc/kubernetes/pki/etcd /etc/ssl/certs /srv/kubernetes/kube-apiserver /usr/libexec/kubernetes/kubelet-plugins/volume/exec /var/log/kubernetes/audit",
	} {
		for dir := range strings.FieldsSeq(paths) {
			assert.False(t, holdsData(podOf("DaemonSet", "x"), dir), "%s: %s", daemon, dir)
			assert.False(t, holdsData(podOf("Node", "x"), dir), "%s: %s", daemon, dir)
		}
	}
}

func TestAFinishedPodKeepsNoDataInSystemPaths(t *testing.T) {
	debugger := podOf("Job", "x")
	assert.True(t, holdsData(debugger, "/"))
	debugger.Status.Phase = corev1.PodSucceeded
	assert.False(t, holdsData(debugger, "/"))
	assert.True(t, holdsData(debugger, "/mnt/backups"))
}

func TestAnyOtherPathOfADaemonHoldsData(t *testing.T) {
	for dir := range strings.FieldsSeq(`/var/lib/etcd /var/lib/rancher/rke2/server/db/etcd /var/lib/longhorn/ /var/lib/rook /var/openebs /mnt/disks /data /srv/minio /home/me
		/usr/share/elasticsearch/data /var/lib/docker/volumes/db /tmp/data /var/lib/kafka-logs /mnt/vector /dev/nvme1n1 /dev/disk/by-id/wwn-1 /var/log/../lib/etcd`) {
		assert.True(t, holdsData(podOf("DaemonSet", "x"), dir), dir)
	}
}

func TestHowAHostPathIsMounted(t *testing.T) {
	typed := func(kind corev1.HostPathType) func(*corev1.Volume, *corev1.VolumeMount) {
		return func(volume *corev1.Volume, _ *corev1.VolumeMount) { volume.HostPath.Type = &kind }
	}
	watched := func(_ *corev1.Volume, m *corev1.VolumeMount) {
		m.MountPropagation = new(corev1.MountPropagationHostToContainer)
	}
	daemon, provisioner := podOf("DaemonSet", "x"), podOf("DaemonSet", "x")
	provisioner.Spec.Containers[0].Name = "provisioner"
	assert.False(t, holdsData(daemon, "/data", func(_ *corev1.Volume, m *corev1.VolumeMount) { m.ReadOnly = true }))
	assert.False(t, holdsData(daemon, "/data/api", typed(corev1.HostPathSocket)))
	assert.True(t, holdsData(daemon, "/dev/disk0", typed(corev1.HostPathBlockDev)))
	assert.False(t, holdsData(provisioner, "/mnt/disks", watched), "a provisioner that has found no disk yet")
	assert.True(t, holdsData(daemon, "/mnt/disks", watched))

	// Only a daemon's log and system paths are assumed to be about the node, and so not data.
	assert.True(t, holdsData(podOf("ReplicaSet", "x"), "/var/log/app"))
	assert.False(t, holdsData(podOf("ReplicaSet", "x"), "/var/lib/kubelet/plugins/driver.longhorn.io"))
}
