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

// kubernetesDefaultSeconds is the toleration that Kubernetes gives a pod that declares none.
const kubernetesDefaultSeconds = 300

// tolerationChanges records which of a pod's tolerations Decant has changed, by taint key.
type tolerationChanges map[string]tolerationChange

// tolerationChange has one toleration's seconds before and after Decant changed them. Stored annotations use these
// tags.
type tolerationChange struct {
	Before int64 `json:"was"`
	After  int64 `json:"set"`
}

// desiredTolerations returns the tolerations that a pod should have, and the changes to record with them. If seconds is
// zero, it restores the original tolerations.
func desiredTolerations(pod *corev1.Pod, recorded tolerationChanges, seconds int64) ([]corev1.Toleration, tolerationChanges) {
	if pod.DeletionTimestamp != nil || inventory.PodFinished(pod) {
		return pod.Spec.Tolerations, recorded
	}
	tolerations, changes := slices.Clone(pod.Spec.Tolerations), tolerationChanges{}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		// Kubernetes uses the first toleration that matches. One without a key also covers other taints, so it is not
		// changed.
		taint := &corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute}
		i := slices.IndexFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), taint, false) })
		if i < 0 || tolerations[i].Key != key || tolerations[i].TolerationSeconds == nil {
			continue
		}
		original := *tolerations[i].TolerationSeconds
		switch change, found := recorded[key]; {
		case found && original == change.After:
			original = change.Before
		case found && original != change.Before: // Somebody else has changed the toleration since. The record is kept, so that later polls leave their value too.
			if seconds > 0 {
				changes[key] = change
			}
			continue
		case original < kubernetesDefaultSeconds: // The pod's owner has already chosen a shorter time.
			continue
		}
		tolerations[i].TolerationSeconds = &original
		if seconds > 0 && seconds != original {
			tolerations[i].TolerationSeconds, changes[key] = &seconds, tolerationChange{Before: original, After: seconds}
		}
	}
	return tolerations, changes
}

// changesAnnotation is the pod annotation that stores tolerationChanges as JSON.
const changesAnnotation = "decant/retimed"

// recordedChanges returns the changes in a pod's annotation. An unreadable annotation counts as no changes.
func recordedChanges(pod *corev1.Pod) tolerationChanges {
	var changes tolerationChanges
	if value, found := pod.Annotations[changesAnnotation]; !found || json.Unmarshal([]byte(value), &changes) != nil {
		return nil
	}
	return changes
}

// TolerationsNeedUpdate reports whether UpdateTolerations would change the pod.
func TolerationsNeedUpdate(pod *corev1.Pod, seconds int64) bool {
	recorded := recordedChanges(pod)
	if seconds == 0 && len(recorded) == 0 {
		return false
	}
	tolerations, changes := desiredTolerations(pod, recorded, seconds)
	return !maps.Equal(changes, recorded) || !equality.Semantic.DeepEqual(tolerations, pod.Spec.Tolerations)
}

// UpdateTolerations sets how long a pod tolerates a failed node, or restores the original time if seconds is zero. It
// records the change in an annotation of the pod, so that one write saves the tolerations and their record.
func UpdateTolerations(pod *corev1.Pod, seconds int64) error {
	var changes tolerationChanges
	pod.Spec.Tolerations, changes = desiredTolerations(pod, recordedChanges(pod), seconds)
	if len(changes) == 0 {
		delete(pod.Annotations, changesAnnotation)
		return nil
	}
	encoded, err := json.Marshal(changes)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, changesAnnotation, string(encoded))
	return err
}
