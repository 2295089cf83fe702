package failover

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/decant/decant/internal/inventory"
)

// defaultTolerationSeconds is what Kubernetes gives a pod that names no toleration of its own.
const defaultTolerationSeconds = 300

// Retimed records, by the taint's key, the tolerations of a pod that Decant has changed.
type Retimed map[string]Retiming

// Retiming is one toleration's seconds, before and after.
type Retiming struct {
	Was int64 `json:"was"`
	Set int64 `json:"set"`
}

// Retime returns the tolerations that a pod should have, and the record to keep with them. Zero seconds restores it.
func Retime(pod *corev1.Pod, earlier Retimed, seconds int64) ([]corev1.Toleration, Retimed) {
	if pod.DeletionTimestamp != nil || inventory.PodFinished(pod) {
		return pod.Spec.Tolerations, earlier
	}
	tolerations, record := slices.Clone(pod.Spec.Tolerations), Retimed{}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		// Kubernetes goes by the first that matches. One without a key is for other taints too.
		taint := &corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute}
		i := slices.IndexFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), taint, false) })
		if i < 0 || tolerations[i].Key != key || tolerations[i].TolerationSeconds == nil {
			continue
		}
		was := *tolerations[i].TolerationSeconds
		switch ours, marked := earlier[key]; {
		case marked && was == ours.Set:
			was = ours.Was
		case marked && was != ours.Was: // somebody has changed it since, and the record keeps it theirs
			if seconds > 0 {
				record[key] = ours
			}
			continue
		case was < defaultTolerationSeconds:
			continue
		}
		tolerations[i].TolerationSeconds = &was
		if seconds > 0 && seconds != was {
			tolerations[i].TolerationSeconds, record[key] = &seconds, Retiming{Was: was, Set: seconds}
		}
	}
	return tolerations, record
}

// markRetimed is on a pod: the seconds of its tolerations before and with faster failover.
const markRetimed = "decant/retimed"

// retimed takes a mark that cannot be read for none, which leaves the tolerations as they are.
func retimed(pod *corev1.Pod) Retimed {
	var record Retimed
	if mark, marked := pod.Annotations[markRetimed]; !marked || json.Unmarshal([]byte(mark), &record) != nil {
		return nil
	}
	return record
}

// NeedsRetiming reports whether ApplyRetiming would change the pod.
func NeedsRetiming(pod *corev1.Pod, seconds int64) bool {
	earlier := retimed(pod)
	if seconds == 0 && len(earlier) == 0 {
		return false
	}
	tolerations, record := Retime(pod, earlier, seconds)
	return !maps.Equal(record, earlier) || !equality.Semantic.DeepEqual(tolerations, pod.Spec.Tolerations)
}

// ApplyRetiming sets how long a pod stays on a node that has failed, or restores that if seconds is zero.
// It keeps the record in an annotation, so that both go in one write.
func ApplyRetiming(pod *corev1.Pod, seconds int64) error {
	var record Retimed
	pod.Spec.Tolerations, record = Retime(pod, retimed(pod), seconds)
	if len(record) == 0 {
		delete(pod.Annotations, markRetimed)
		return nil
	}
	encoded, err := json.Marshal(record)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, markRetimed, string(encoded))
	return err
}
