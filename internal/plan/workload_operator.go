package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// operated is any other controller of a pod, such as Koperator's KafkaCluster or KubeBlocks' InstanceSet. Decant
// relies on it only to create the pod again on the same PVCs, and knows neither its template nor how to scale it.
type operated struct {
	owner metav1.OwnerReference
	pod   *corev1.Pod
}

func (w operated) String() string { return w.owner.Kind + " " + w.pod.Namespace + "/" + w.owner.Name }

func (w operated) namespace() string { return w.pod.Namespace }

func (w operated) place(member *Member, pod *corev1.Pod) {
	member.GeneratedName = pod.GenerateName != "" && len(pod.Name) == len(pod.GenerateName)+generatedSuffix
}

func (operated) podNames() []string { return nil }

func (operated) claimNames(string) []string { return nil }

func (operated) nextPod(pod *corev1.Pod) *corev1.Pod { return createdAgain(pod) }

func (w operated) annotations() (string, map[string]string) { return w.String(), nil }

func (w operated) check(s Snapshot, _ upgrade.Request, member Member, pod *corev1.Pod) []upgrade.Blocker {
	block := func(message, fix string) []upgrade.Blocker {
		return []upgrade.Blocker{{Reason: upgrade.ReasonLayout, Subject: member.String(), Message: message, Fix: fix}}
	}
	if member.Fate != upgrade.FateKeep {
		return block(fmt.Sprintf("its disk would be deleted, and Decant can make %s neither add a broker nor create a new PVC", w),
			fmt.Sprintf("Use disk: keep, with a provider that reboots. To replace the machine instead, add a broker on another node through %s, "+
				"have the operator move the replicas to it and remove this broker, and then upgrade the node.", w))
	}
	for i := range s.Pods {
		if other := &s.Pods[i]; other != pod && other.Namespace == pod.Namespace && member.IsPod(other.Name) && !Finished(other) {
			return block(fmt.Sprintf("%s gives this pod and %s names that differ only by a random suffix, so Decant could not tell which member comes back", w, other.Name),
				"Run the members in a StatefulSet, or upgrade the node with the owner's own tools.")
		}
	}
	return nil
}
