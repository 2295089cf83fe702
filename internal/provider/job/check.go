package job

import (
	"context"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/provider"
)

// stuckReasons are the reasons for which a container can wait indefinitely without failing its Job.
var stuckReasons = []string{
	"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError",
	"RegistryUnavailable", "SignatureValidationFailed", "CreateContainerConfigError", "CreateContainerError",
}

// Check returns a Refusal if the Job for the idempotency key has failed, is gone or cannot start. Kubernetes keeps
// retrying a Job that cannot start, so such a Job may still run after the Refusal, unless CleanUp deletes the Job.
func (p *Provider) Check(ctx context.Context, key string) error {
	job, err := p.findJob(ctx, key)
	switch {
	case err != nil:
		return err
	case job == nil || job.DeletionTimestamp != nil:
		return refuse("%s has disappeared", p.describeJob(key))
	case findTrueCondition(job, batchv1.JobComplete) != nil:
		return nil
	}
	pods, err := p.listPods(ctx, job)
	if err != nil {
		return err
	}
	var causes []string
	for _, pod := range pods {
		causes = append(causes, podFailures(&pod)...)
	}
	if failed := findTrueCondition(job, batchv1.JobFailed, batchv1.JobFailureTarget); failed != nil {
		causes = append(causes, joinParts(failed.Reason, failed.Message))
	}
	if len(causes) > 0 {
		return refuse("%s failed: %s", p.describeJob(key), strings.Join(causes, "; "))
	}
	if len(pods) == 0 && job.Status.Active+job.Status.Succeeded == 0 {
		return p.checkPodCreation(ctx, key, job)
	}
	return nil
}

// listPods lists a Job's pods. It skips the pods of an earlier, deleted Job that had the same key. Such pods remain for
// as long as their node is down.
func (p *Provider) listPods(ctx context.Context, job *batchv1.Job) ([]corev1.Pod, error) {
	pods, err := p.client.CoreV1().Pods(p.namespace).List(ctx, metav1.ListOptions{LabelSelector: keyLabel + "=" + job.Labels[keyLabel]})
	if err != nil {
		return nil, fmt.Errorf("listing the pods of Job %s/%s: %w", p.namespace, job.Name, err)
	}
	return lists.Filter(pods.Items, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, job) }), nil
}

// checkPodCreation returns a Refusal if admission control or a quota has rejected the Job's pod. Kubernetes reports that
// only in Events.
func (p *Provider) checkPodCreation(ctx context.Context, key string, job *batchv1.Job) error {
	selector := fields.Set{"involvedObject.uid": string(job.UID), "reason": "FailedCreate"}
	events, err := p.client.CoreV1().Events(p.namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return fmt.Errorf("listing the events of %s: %w", p.describeJob(key), err)
	}
	if len(events.Items) == 0 {
		return nil
	}
	latest := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return refuse("%s cannot create its pod: %s", p.describeJob(key), latest.Message)
}

// podFailures describes each reason for which the pod has failed or cannot start.
func podFailures(pod *corev1.Pod) []string {
	var causes []string
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch ended, waiting := c.State.Terminated, c.State.Waiting; {
		case ended != nil && ended.ExitCode != 0:
			causes = append(causes, joinParts(fmt.Sprintf("container %s exited with code %d", c.Name, ended.ExitCode), ended.Reason, tail(ended.Message)))
		case waiting != nil && slices.Contains(stuckReasons, waiting.Reason):
			causes = append(causes, joinParts(fmt.Sprintf("container %s cannot start", c.Name), waiting.Reason, waiting.Message))
		}
	}
	if pod.Status.Phase == corev1.PodFailed && (len(causes) == 0 || pod.Status.Reason != "") {
		causes = append(causes, joinParts(fmt.Sprintf("pod %s failed", pod.Name), pod.Status.Reason, pod.Status.Message))
	}
	return causes
}

func findTrueCondition(job *batchv1.Job, kinds ...batchv1.JobConditionType) *batchv1.JobCondition {
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && slices.Contains(kinds, c.Type) {
			return &c
		}
	}
	return nil
}

// joinParts joins the parts that are not blank into one line.
func joinParts(parts ...string) string {
	parts = slices.DeleteFunc(parts, func(part string) bool { return strings.TrimSpace(part) == "" })
	return strings.Join(strings.Fields(strings.Join(parts, ": ")), " ")
}

// tail shortens a long message by keeping its end, because a container's log usually has the cause of a failure last.
func tail(message string) string {
	if characters := []rune(message); len(characters) > provider.MaxQuoteLength {
		return "…" + string(characters[len(characters)-provider.MaxQuoteLength:])
	}
	return message
}
