package failover

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/plan/plantest"
)

// failoverAnnotation returns annotations with the value, or none for "-".
func failoverAnnotation(value string) map[string]string {
	if value == "-" {
		return nil
	}
	return map[string]string{Annotation: value}
}

func TestAnnotationValues(t *testing.T) {
	const unreadable, short = "FailoverUnreadable", "FailoverTooShort"
	for value, want := range map[string]struct {
		seconds int64
		reason  string
	}{
		"-": {}, "false": {}, "true": {120, ""}, "2m": {120, ""}, "3m30s": {210, ""}, "119s": {119, short}, "1500ms": {2, short},
		"": {0, unreadable}, "90": {0, unreadable}, "yes": {0, unreadable}, "0": {0, unreadable}, "-5s": {0, unreadable}, "10ms": {0, unreadable},
	} {
		got := PolicyOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: failoverAnnotation(value)}}, nil)
		reasons := ""
		for _, notice := range got.Warnings {
			reasons += notice.Reason
			assert.Contains(t, notice.Message, value)
		}
		assert.Equal(t, want.seconds, got.Seconds, value)
		assert.Equal(t, want.reason, reasons, value)
	}
}

func TestTheOutermostAnnotationWins(t *testing.T) {
	for name, c := range map[string]struct {
		pod, replicaSet, deployment string
		want                        int64
	}{
		"on the template":                      {"true", "-", "-", 120},
		"on the Deployment":                    {"-", "-", "true", 120},
		"the workload overrides its template":  {"true", "-", "150s", 150},
		"the workload opts out":                {"true", "-", "false", 0},
		"left on the Deployment's ReplicaSet":  {"-", "true", "-", 0},
		"on a ReplicaSet without a Deployment": {"-", "true", "", 120},
	} {
		owners := []PodOwner{{corev1.ObjectReference{Kind: "ReplicaSet"}, failoverAnnotation(c.replicaSet)}}
		if c.deployment != "" {
			owners = append(owners, PodOwner{corev1.ObjectReference{Kind: "Deployment"}, failoverAnnotation(c.deployment)})
		}
		assert.Equal(t, c.want, PolicyOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: failoverAnnotation(c.pod)}}, owners).Seconds, name)
	}
}

func TestPodsWithLocalDisksAreExcluded(t *testing.T) {
	emptyDir, hostPath := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}}
	type volumes = map[string]corev1.VolumeSource
	w := plantest.ThreeBrokers()
	network, local, unknown := w.AddPVC("n", plantest.NetworkVolume()), w.AddPVC("l", plantest.LocalVolume("old-0")), w.AddPVC("u", plantest.CSIVolume("odd.example"))
	unbound := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "not-yet"}}
	for name, c := range map[string]struct {
		kind    string
		volumes volumes
		applies bool
		why     string
	}{
		"no volume":                   {"ReplicaSet", nil, true, ""},
		"scratch space":               {"ReplicaSet", volumes{"data": emptyDir}, true, ""},
		"a network disk and scratch":  {"broker", volumes{"datadir": network, "config": emptyDir}, true, ""},
		"a read-only inline volume":   {"ReplicaSet", volumes{"keys": {CSI: &corev1.CSIVolumeSource{ReadOnly: new(true)}}}, true, ""},
		"a writable inline volume":    {"ReplicaSet", volumes{"lvm": {CSI: &corev1.CSIVolumeSource{}}}, false, "its driver"},
		"a local and a network disk":  {"ReplicaSet", volumes{"a": network, "b": local}, false, "b is a local disk"},
		"a volume of unknown kind":    {"ReplicaSet", volumes{"a": unknown}, false, "storageClasses"},
		"an unbound PVC":              {"ReplicaSet", volumes{"a": unbound}, false, ""},
		"a hostPath":                  {"ReplicaSet", volumes{"a": hostPath}, false, "hostPath"},
		"a voter on an emptyDir":      {"StatefulSet", volumes{"log": emptyDir}, false, "is deleted with the pod"},
		"only the cache is on a PVC":  {"broker", volumes{"datadir": emptyDir, "cache": network}, false, "is deleted with the pod"},
		"a broker without any volume": {"broker", nil, false, "without a PVC"},
	} {
		pod := &corev1.Pod{ObjectMeta: plantest.ObjectMeta(plantest.Namespace, "pod"), Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}
		pod.Annotations, pod.OwnerReferences = failoverAnnotation("true"), []metav1.OwnerReference{{Kind: c.kind, Controller: new(true)}}
		for name, source := range c.volumes {
			plantest.Mount(pod, name, source)
		}
		got := DisableIfLocalData(w.Objects, PolicyOf(pod, nil), pod, c.kind == "broker")
		assert.Equal(t, c.applies, got.Seconds > 0, name)
		if c.why == "" {
			assert.Empty(t, got.Warnings, name)
		} else if assert.Len(t, got.Warnings, 1, name) {
			assert.Contains(t, got.Warnings[0].Message, c.why, name)
		}
	}
}

func TestDesiredTolerations(t *testing.T) {
	const key, forever = corev1.TaintNodeUnreachable, -1
	toleration := func(key string, seconds int64) corev1.Toleration {
		if seconds == forever {
			return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists}
		}
		return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds}
	}
	shortened := tolerationChanges{key: {Before: 300, After: 120}}
	for name, c := range map[string]struct {
		key           string
		current       int64
		recorded      tolerationChanges
		seconds, want int64
		wantChanges   tolerationChanges
	}{
		"the default":                               {key, 300, nil, 120, 120, shortened},
		"a toleration above the default":            {key, 900, nil, 120, 120, tolerationChanges{key: {900, 120}}},
		"already shortened":                         {key, 120, shortened, 120, 120, shortened},
		"a new annotation value":                    {key, 120, shortened, 200, 200, tolerationChanges{key: {300, 200}}},
		"the original value":                        {key, 120, shortened, 300, 300, tolerationChanges{}},
		"opted out":                                 {key, 120, shortened, 0, 300, tolerationChanges{}},
		"a record copied from another pod":          {key, 300, shortened, 120, 120, shortened},
		"the owner's toleration, without a limit":   {key, forever, nil, 120, forever, tolerationChanges{}},
		"the owner's toleration, below the default": {key, 200, nil, 120, 200, tolerationChanges{}},
		"the owner's toleration of every taint":     {"", 300, nil, 120, 300, tolerationChanges{}},
		"for another taint":                         {"gpu", 300, nil, 120, 300, tolerationChanges{}},
		"changed by somebody since":                 {key, 600, shortened, 120, 600, shortened},
		"changed since, and opted out":              {key, 600, shortened, 0, 600, tolerationChanges{}},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{toleration(c.key, c.current)}}}
		tolerations, changes := desiredTolerations(pod, c.recorded, c.seconds)
		assert.Equal(t, []corev1.Toleration{toleration(c.key, c.want)}, tolerations, name)
		assert.Equal(t, c.wantChanges, changes, name)
		assert.Equal(t, toleration(c.key, c.current), pod.Spec.Tolerations[0], "%s: the pod belongs to a cache, and must not be modified", name)
	}
}

func TestABrokerIsNotForceDeletedWhileAnotherIsDown(t *testing.T) {
	w := plantest.ThreeBrokers()
	require.Contains(t, WhyNotForceDelete(w.Snapshot, w.PodNamed("broker-0")), "local disk")
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    string
	}{
		"the only one down":                {func(*plantest.World) {}, ""},
		"another broker is not Ready":      {func(w *plantest.World) { w.PodNamed("broker-1").Status.Conditions = nil }, "broker-0, broker-1"},
		"another broker's node has failed": {func(w *plantest.World) { w.Node("old-2").Status.Conditions = nil }, "broker-0, broker-2"},
		"another broker has no pod": {func(w *plantest.World) {
			w.Pods = slices.DeleteFunc(w.Pods, func(pod corev1.Pod) bool { return pod.Name == "broker-2" })
			w.Clusters[0].Pods = w.Clusters[0].Pods[:2]
		}, "a missing pod of StatefulSet"},
	} {
		w := plantest.ThreeBrokers()
		w.SetFirstPersistentVolume(plantest.NetworkVolume())
		w.Node("old-0").Status.Conditions = nil
		c.arrange(w)
		why := WhyNotForceDelete(w.Snapshot, w.PodNamed("broker-0"))
		assert.Equal(t, c.want == "", why == "", "%s: %s", name, why)
		assert.Contains(t, why, c.want, name)
	}
}
