// Package job is the provider that patches and reboots a machine by running a Kubernetes Job on its node.
package job

import (
	"context"
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

const maxMessageLength = 1000

// Provider runs one Job for each reboot. The Job is the only record of the operation.
type Provider struct {
	client    *clientset.Clientset
	namespace string
	template  *corev1.PodSpec
}

var (
	_ provider.Provider         = (*Provider)(nil)
	_ provider.AccessProber     = (*Provider)(nil)
	_ provider.OperationTracker = (*Provider)(nil)
)

// New validates the settings and returns the provider. It makes no request.
func New(settings Settings, client *clientset.Clientset) (*Provider, error) {
	template, err := settings.parsePodSpec()
	if err != nil {
		return nil, err
	}
	return &Provider{client: client, namespace: settings.Namespace, template: template}, nil
}

// Action returns MachineReboot.
func (p *Provider) Action() model.MachineAction { return model.MachineReboot }

// Add always refuses.
func (p *Provider) Add(context.Context, string, model.Machine) (string, error) {
	return "", refuse("a Job provider cannot add a machine")
}

// Remove always refuses.
func (p *Provider) Remove(context.Context, string, model.Machine) error {
	return refuse("a Job provider cannot remove a machine")
}

// State always returns an error. The provider sees only Kubernetes, and a node that does not respond may still be
// running.
func (p *Provider) State(context.Context, model.Machine) (provider.State, error) {
	return "", errors.New("a Job provider cannot tell whether a machine is off")
}

// Reboot creates the Job for the idempotency key, unless the Job exists. The key must start with the run's id and a
// slash.
func (p *Provider) Reboot(ctx context.Context, key string, machine model.Machine) error {
	runID := provider.RunOf(key)
	if runID == key || runID == "" {
		return refuse("the operation's key %q does not start with a run id and a slash", key)
	}
	job, err := p.jobs().Get(ctx, jobName(key), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		job, err = p.createJob(ctx, runID, key, machine)
	}
	switch {
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err):
		return refuse("%s cannot be created: %v", p.describeJob(key), err)
	case err != nil:
		return fmt.Errorf("creating %s: %w", p.describeJob(key), err)
	case !isForKey(job, key) || job.Annotations[nodeAnnotation] != machine.Node:
		return refuse("%s exists and is not Decant's Job for this reboot: delete it if it is not needed", p.describeJob(key))
	case job.DeletionTimestamp != nil:
		return fmt.Errorf("%s is being deleted", p.describeJob(key))
	}
	return nil
}

func (p *Provider) createJob(ctx context.Context, runID, key string, machine model.Machine) (*batchv1.Job, error) {
	// Check that the node is still the same machine. The Job's pod refers to its node only by name, so a delayed call
	// could otherwise reboot a newer node of the same name.
	node, err := p.client.CoreV1().Nodes().Get(ctx, machine.Node, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if machine.UID != "" && node.UID != machine.UID {
		return nil, refuse("node %s has been replaced by another of the same name", machine.Node)
	}
	job, err := p.jobs().Create(ctx, p.buildJob(runID, key, machine.Node), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return p.jobs().Get(ctx, jobName(key), metav1.GetOptions{})
	}
	return job, err
}

// CleanUp deletes the Job for the idempotency key, and the Job's pod.
func (p *Provider) CleanUp(ctx context.Context, key string) error {
	job, err := p.findJob(ctx, key)
	if job == nil {
		return err
	}
	return p.deleteJob(ctx, job)
}

// CleanUpRun deletes every Job of a run, whether or not the Job has finished.
func (p *Provider) CleanUpRun(ctx context.Context, runID string) error {
	jobs, err := p.jobs().List(ctx, metav1.ListOptions{LabelSelector: keyLabel + "," + runLabel + "=" + runLabelValue(runID)})
	if err != nil {
		return fmt.Errorf("listing the Jobs in namespace %s: %w", p.namespace, err)
	}
	var failures []error
	for _, job := range jobs.Items {
		failures = append(failures, p.deleteJob(ctx, &job))
	}
	return errors.Join(failures...)
}

// findJob returns the Job for the idempotency key, or nil if there is none.
func (p *Provider) findJob(ctx context.Context, key string) (*batchv1.Job, error) {
	job, err := p.jobs().Get(ctx, jobName(key), metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading %s: %w", p.describeJob(key), err)
	}
	if apierrors.IsNotFound(err) || !isForKey(job, key) {
		return nil, nil
	}
	return job, nil
}

func (p *Provider) deleteJob(ctx context.Context, job *batchv1.Job) error {
	err := p.jobs().Delete(ctx, job.Name, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &job.UID},
		PropagationPolicy: new(metav1.DeletePropagationBackground), // By default a Job's pods outlive it.
	})
	// A conflict means that another Job has taken the name, so the Job to be deleted is already gone.
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return fmt.Errorf("deleting Job %s/%s: %w", p.namespace, job.Name, err)
}

func (p *Provider) jobs() clientset.Resource[*batchv1.Job, *batchv1.JobList] {
	return p.client.BatchV1().Jobs(p.namespace)
}

func (p *Provider) describeJob(key string) string { return "Job " + p.namespace + "/" + jobName(key) }

// refuse returns a Refusal of limited length, because the message may quote a container's output.
func refuse(format string, args ...any) error {
	return provider.Refusef("%.*s", maxMessageLength, fmt.Sprintf(format, args...))
}

// Probe lists the Jobs in the configured namespace. It succeeds even if the namespace does not exist, because
// Kubernetes then returns an empty list.
func (p *Provider) Probe(ctx context.Context) (provider.ProbeResult, error) {
	if _, err := p.jobs().List(ctx, metav1.ListOptions{LabelSelector: keyLabel, Limit: 1}); err != nil {
		return provider.ProbeResult{}, fmt.Errorf("listing the Jobs in namespace %s: %w", p.namespace, err)
	}
	return provider.ProbeResult{
		Checked:    "listed the Jobs in namespace " + p.namespace,
		NotChecked: "that the namespace exists and admits the pod, and that its image can be pulled",
	}, nil
}
