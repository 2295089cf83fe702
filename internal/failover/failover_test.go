package failover_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
)

func failoverAnnotation(value string) map[string]string {
	if value == "-" {
		return nil
	}
	return map[string]string{failover.FastFailover: value}
}

func TestTheValueOfTheFailoverAnnotation(t *testing.T) {
	const unreadable, short = "FailoverUnreadable", "FailoverTooShort"
	for value, want := range map[string]struct {
		seconds int64
		reason  string
	}{
		"-": {}, "false": {}, "true": {120, ""}, "2m": {120, ""}, "3m30s": {210, ""}, "119s": {119, short}, "1500ms": {2, short},
		"": {0, unreadable}, "90": {0, unreadable}, "yes": {0, unreadable}, "0": {0, unreadable}, "-5s": {0, unreadable}, "10ms": {0, unreadable},
	} {
		got := failover.FailoverOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: failoverAnnotation(value)}}, nil)
		reasons := ""
		for _, notice := range got.Notices {
			reasons += notice.Reason
			assert.Contains(t, notice.Message, value)
		}
		assert.Equal(t, want.seconds, got.Seconds, value)
		assert.Equal(t, want.reason, reasons, value)
	}
}

func TestWhereTheFailoverAnnotationStands(t *testing.T) {
	for name, c := range map[string]struct {
		pod, replicaSet, deployment string
		want                        int64
	}{
		"on the template":                     {"true", "-", "-", 120},
		"on the Deployment":                   {"-", "-", "true", 120},
		"the workload outranks its template":  {"true", "-", "150s", 150},
		"the workload opts out":               {"true", "-", "false", 0},
		"left on the Deployment's ReplicaSet": {"-", "true", "-", 0},
		"on a ReplicaSet of its own":          {"-", "true", "", 120},
	} {
		owners := []failover.PodOwner{{corev1.ObjectReference{Kind: "ReplicaSet"}, failoverAnnotation(c.replicaSet)}}
		if c.deployment != "" {
			owners = append(owners, failover.PodOwner{corev1.ObjectReference{Kind: "Deployment"}, failoverAnnotation(c.deployment)})
		}
		assert.Equal(t, c.want, failover.FailoverOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: failoverAnnotation(c.pod)}}, owners).Seconds, name)
	}
}

func TestAPodWithALocalDiskIsNotGrantedFailover(t *testing.T) {
	emptyDir, hostPath := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}}
	type volumes = map[string]corev1.VolumeSource
	w := plantest.ThreeBrokers()
	network, local, unknown := w.AddPVC("n", plantest.NetworkVolume()), w.AddPVC("l", plantest.LocalVolume("old-0")), w.AddPVC("u", plantest.CSIVolume("odd.example"))
	unbound := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "not-yet"}}
	for name, c := range map[string]struct {
		kind    string
		volumes volumes
		granted bool
		why     string
	}{
		"no volume":                   {"ReplicaSet", nil, true, ""},
		"scratch space":               {"ReplicaSet", volumes{"data": emptyDir}, true, ""},
		"a network disk and scratch":  {"broker", volumes{"datadir": network, "config": emptyDir}, true, ""},
		"a read-only inline volume":   {"ReplicaSet", volumes{"keys": {CSI: &corev1.CSIVolumeSource{ReadOnly: new(true)}}}, true, ""},
		"a writable inline volume":    {"ReplicaSet", volumes{"lvm": {CSI: &corev1.CSIVolumeSource{}}}, false, "its driver"},
		"a local and a network disk":  {"ReplicaSet", volumes{"a": network, "b": local}, false, "b is a local disk"},
		"a volume of unknown kind":    {"ReplicaSet", volumes{"a": unknown}, false, "storageClasses"},
		"a claim that is not bound":   {"ReplicaSet", volumes{"a": unbound}, false, ""},
		"a hostPath":                  {"ReplicaSet", volumes{"a": hostPath}, false, "hostPath"},
		"a voter on an emptyDir":      {"StatefulSet", volumes{"log": emptyDir}, false, "goes with the pod"},
		"only the cache is a claim":   {"broker", volumes{"datadir": emptyDir, "cache": network}, false, "goes with the pod"},
		"a broker without any volume": {"broker", nil, false, "without a claim"},
	} {
		pod := &corev1.Pod{ObjectMeta: plantest.ObjectMeta(plantest.Namespace, "pod"), Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}
		pod.Annotations, pod.OwnerReferences = failoverAnnotation("true"), []metav1.OwnerReference{{Kind: c.kind, Controller: new(true)}}
		for name, source := range c.volumes {
			plantest.Mount(pod, name, source)
		}
		got := failover.Grant(w.Snapshot.Objects, failover.FailoverOf(pod, nil), pod, c.kind == "broker")
		assert.Equal(t, c.granted, got.Seconds > 0, name)
		if c.why == "" {
			assert.Empty(t, got.Notices, name)
		} else if assert.Len(t, got.Notices, 1, name) {
			assert.Contains(t, got.Notices[0].Message, c.why, name)
		}
	}
}

func TestRetime(t *testing.T) {
	const key, forEver = corev1.TaintNodeUnreachable, -1
	toleration := func(key string, seconds int64) corev1.Toleration {
		if seconds == forEver {
			return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists}
		}
		return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds}
	}
	ours := failover.Retimed{key: {Was: 300, Set: 120}}
	for name, c := range map[string]struct {
		key         string
		has         int64
		earlier     failover.Retimed
		asked, want int64
		record      failover.Retimed
	}{
		"the default":                    {key, 300, nil, 120, 120, ours},
		"a longer one":                   {key, 900, nil, 120, 120, failover.Retimed{key: {900, 120}}},
		"done already":                   {key, 120, ours, 120, 120, ours},
		"another value":                  {key, 120, ours, 200, 200, failover.Retimed{key: {300, 200}}},
		"the value that it had":          {key, 120, ours, 300, 300, failover.Retimed{}},
		"opted out":                      {key, 120, ours, 0, 300, failover.Retimed{}},
		"a mark copied from another pod": {key, 300, ours, 120, 120, ours},
		"their own, for ever":            {key, forEver, nil, 120, forEver, failover.Retimed{}},
		"their own, shorter":             {key, 200, nil, 120, 200, failover.Retimed{}},
		"their own, for every taint":     {"", 300, nil, 120, 300, failover.Retimed{}},
		"for another taint":              {"gpu", 300, nil, 120, 300, failover.Retimed{}},
		"changed by somebody since":      {key, 600, ours, 120, 600, ours},
		"changed since, and opted out":   {key, 600, ours, 0, 600, failover.Retimed{}},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{toleration(c.key, c.has)}}}
		tolerations, record := failover.Retime(pod, c.earlier, c.asked)
		assert.Equal(t, []corev1.Toleration{toleration(c.key, c.want)}, tolerations, name)
		assert.Equal(t, c.record, record, name)
		assert.Equal(t, toleration(c.key, c.has), pod.Spec.Tolerations[0], "%s: the pod is a cache's", name)
	}
}

func TestProvidersMustAgree(t *testing.T) {
	off, gone := health.ProviderAnswer{State: "off", Stopped: true}, health.ProviderAnswer{State: "gone", Stopped: true}
	word, doubt := health.CombineAnswers(map[string]health.ProviderAnswer{"a": off, "b": gone})
	assert.Equal(t, observed.MachineState{Provider: "a", State: "off"}, word)
	assert.Empty(t, doubt)
	for want, statements := range map[string]map[string]health.ProviderAnswer{
		"no provider knows":                  nil,
		"b says that the machine is running": {"a": off, "b": {State: "running"}},
		"b cannot be asked: throttled":       {"a": off, "b": {Err: errors.New("throttled")}},
	} {
		word, doubt := health.CombineAnswers(statements)
		assert.Zero(t, word, want)
		assert.Contains(t, doubt, want)
	}
}

func TestWhichBrokersAreSpared(t *testing.T) {
	w := plantest.ThreeBrokers()
	require.Contains(t, failover.WhyNotForced(w.Snapshot, w.PodNamed("broker-0")), "local disk")
	for name, c := range map[string]struct {
		bend func(*plantest.World)
		want string
	}{
		"the only one down":         {func(*plantest.World) {}, ""},
		"another is not Ready":      {func(w *plantest.World) { w.PodNamed("broker-1").Status.Conditions = nil }, "broker-0, broker-1"},
		"another's node has failed": {func(w *plantest.World) { w.Node("old-2").Status.Conditions = nil }, "broker-0, broker-2"},
		"another has no pod": {func(w *plantest.World) {
			w.Pods = slices.DeleteFunc(w.Pods, func(pod corev1.Pod) bool { return pod.Name == "broker-2" })
			w.Clusters[0].Pods = w.Clusters[0].Pods[:2]
		}, "a missing pod of StatefulSet"},
	} {
		w := plantest.ThreeBrokers()
		w.SetFirstPersistentVolume(plantest.NetworkVolume())
		w.Node("old-0").Status.Conditions = nil
		c.bend(w)
		why := failover.WhyNotForced(w.Snapshot, w.PodNamed("broker-0"))
		assert.Equal(t, c.want == "", why == "", "%s: %s", name, why)
		assert.Contains(t, why, c.want, name)
	}
}
