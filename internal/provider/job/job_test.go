package job_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/kube/clientset/clientsettest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/job"
	"github.com/decant/decant/internal/provider/providertest"
)

const (
	key           = "run-1/old-0/reboot"
	configuration = `
namespace: ops
template:
  initContainers: [{name: fetch, image: patcher}]
  containers:
    - name: patch
      image: patcher
      envFrom: [{secretRef: {name: mirror}}]
      resources: {limits: {cpu: 0.5, memory: 1Gi}}
  volumes: [{name: host, hostPath: {path: /}}]
`
)

var (
	machine      = model.Machine{Node: "old-0", UID: "node-uid"}
	jobsResource = batchv1.SchemeGroupVersion.WithResource("jobs")
)

type fixture struct {
	*job.Provider
	t      *testing.T
	client *fake.Clientset
}

// newFixture also checks, at the end, that Permissions covers every call that the provider made.
func newFixture(t *testing.T) fixture {
	client := fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: machine.Node, UID: machine.UID}})
	client.PrependReactor("create", "jobs", func(action clienttesting.Action) (bool, runtime.Object, error) {
		action.(clienttesting.CreateAction).GetObject().(*batchv1.Job).UID = uuid.NewUUID()
		return false, nil, nil
	})
	s := settings(t, configuration)
	p, err := job.New(s, clientsettest.Wrap(client))
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, a := range client.Actions() {
			require.Contains(t, s.Permissions(), authorizationv1.ResourceAttributes{
				Verb: a.GetVerb(), Group: a.GetResource().Group, Resource: a.GetResource().Resource, Namespace: a.GetNamespace(),
			})
		}
	})
	return fixture{p, t, client}
}

func (f fixture) jobs() []batchv1.Job {
	list, err := f.client.BatchV1().Jobs("ops").List(f.t.Context(), metav1.ListOptions{})
	require.NoError(f.t, err)
	return list.Items
}

func (f fixture) reboot() *batchv1.Job {
	require.NoError(f.t, f.Reboot(f.t.Context(), key, machine))
	require.Len(f.t, f.jobs(), 1)
	return &f.jobs()[0]
}

func (f fixture) update(j *batchv1.Job) {
	require.NoError(f.t, f.client.Tracker().Update(jobsResource, j, "ops"))
}

func (f fixture) addPod(j *batchv1.Job, status corev1.PodStatus) {
	owner := metav1.NewControllerRef(j, batchv1.SchemeGroupVersion.WithKind("Job"))
	meta := metav1.ObjectMeta{Name: "p", Namespace: "ops", Labels: j.Spec.Template.Labels, OwnerReferences: []metav1.OwnerReference{*owner}}
	require.NoError(f.t, f.client.Tracker().Add(&corev1.Pod{ObjectMeta: meta, Status: status}))
}

func (f fixture) fail(verb string, err error) {
	f.client.PrependReactor(verb, "jobs", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
}

func requireRetry(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	require.NotErrorAs(t, err, new(*provider.Refusal))
}

func container(state corev1.ContainerState) corev1.PodStatus {
	return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "patch", State: state}}}
}

func TestTheJobRunsOnceOnItsNode(t *testing.T) {
	f := newFixture(t)
	j := f.reboot()
	require.Equal(t, j, f.reboot(), "a repeat has no effect")
	require.Equal(t, map[string]string{"decant/order": key, "decant/node": "old-0"}, j.Annotations)
	require.Equal(t, map[string]string{drain.JobLabel: j.Spec.Template.Labels[drain.JobLabel], "decant/run": "run-1"}, j.Labels)
	require.Zero(t, *j.Spec.BackoffLimit)

	pod := j.Spec.Template.Spec
	require.Equal(t, "old-0", pod.NodeName)
	require.Equal(t, corev1.RestartPolicyNever, pod.RestartPolicy)
	require.Equal(t, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, pod.Tolerations)
	require.Equal(t, []corev1.EnvVar{{Name: "DECANT_NODE", Value: "old-0"}}, pod.Containers[0].Env)
	require.Equal(t, pod.Containers[0].Env, pod.InitContainers[0].Env)
	require.Equal(t, "500m", pod.Containers[0].Resources.Limits.Cpu().String())
	require.Equal(t, "mirror", pod.Containers[0].EnvFrom[0].SecretRef.Name)
	require.Equal(t, "/", pod.Volumes[0].HostPath.Path)
}

func TestTwoAttemptsRaceToCreate(t *testing.T) {
	f := newFixture(t)
	f.reboot()
	missed := false
	f.client.PrependReactor("get", "jobs", func(clienttesting.Action) (bool, runtime.Object, error) {
		first := !missed
		missed = true
		return first, nil, apierrors.NewNotFound(jobsResource.GroupResource(), "")
	})
	f.reboot()
}

func TestAJobThatIsNotOursIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	j := f.reboot()
	j.Annotations = nil
	f.update(j)
	providertest.RequireRefusal(t, f.Reboot(t.Context(), key, machine), "is not Decant's")
	providertest.RequireRefusal(t, f.Check(t.Context(), key), "disappeared")
	require.NoError(t, f.CleanUp(t.Context(), key))
	require.Len(t, f.jobs(), 1)
}

func TestRefusalsAndOutages(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	_, err := f.Add(ctx, key, machine)
	providertest.RequireRefusal(t, err, "cannot add")
	providertest.RequireRefusal(t, f.Remove(ctx, key, machine), "cannot remove")
	_, err = f.State(ctx, machine)
	require.ErrorContains(t, err, "cannot tell")
	providertest.RequireRefusal(t, f.Reboot(ctx, "bare", machine), "run id")
	providertest.RequireRefusal(t, f.Reboot(ctx, key, model.Machine{Node: "old-0", UID: "earlier"}), "replaced")
	providertest.RequireRefusal(t, f.Reboot(ctx, key, model.Machine{Node: "old-9"}), "not found")
	require.Empty(t, f.jobs())

	f.fail("create", apierrors.NewForbidden(jobsResource.GroupResource(), "", errors.New("exceeded quota")))
	providertest.RequireRefusal(t, f.Reboot(ctx, key, machine), "exceeded quota")
	f.fail("create", apierrors.NewServiceUnavailable("down"))
	requireRetry(t, f.Reboot(ctx, key, machine))
	f.fail("get", apierrors.NewServiceUnavailable("down"))
	requireRetry(t, f.Check(ctx, key))
	requireRetry(t, f.CleanUp(ctx, key))
}

func TestCheck(t *testing.T) {
	exited := func(code int32, message string) corev1.PodStatus {
		return container(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}})
	}
	waiting := func(reason string) corev1.PodStatus {
		return container(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "no such tag"}})
	}
	for name, c := range map[string]struct {
		pod       corev1.PodStatus
		condition batchv1.JobConditionType
		words     string
	}{
		"starting":   {pod: waiting("ContainerCreating")},
		"running":    {pod: container(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})},
		"succeeded":  {pod: exited(0, ""), condition: batchv1.JobComplete},
		"failed":     {exited(3, "disk\nfull\n"), batchv1.JobFailed, "failed: container patch exited with code 3: disk full; Why: because"},
		"a long log": {pod: exited(1, strings.Repeat("x", 4000)+"the cause"), words: "the cause"},
		"no image":   {pod: waiting("ImagePullBackOff"), words: "container patch cannot start: ImagePullBackOff: no such tag"},
		"rejected":   {pod: corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu"}, words: "pod p failed: OutOfcpu"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			j := f.reboot()
			j.Status.Conditions = []batchv1.JobCondition{{Type: c.condition, Status: corev1.ConditionTrue, Reason: "Why", Message: "because"}}
			f.update(j)
			f.addPod(j, c.pod)
			if err := f.Check(t.Context(), key); c.words == "" {
				require.NoError(t, err)
			} else {
				providertest.RequireRefusal(t, err, c.words)
			}
		})
	}
}

func TestAPodThatCannotBeCreated(t *testing.T) {
	f := newFixture(t)
	j := f.reboot()
	require.NoError(t, f.Check(t.Context(), key))
	require.NoError(t, f.client.Tracker().Add(&corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: "e", Namespace: "ops"}, Message: "violates PodSecurity"}))
	providertest.RequireRefusal(t, f.Check(t.Context(), key), "cannot create its pod: violates PodSecurity")
	// The fake ignores field selectors, so the request itself is checked.
	actions := f.client.Actions()
	selector := actions[len(actions)-1].(clienttesting.ListAction).GetListRestrictions().Fields
	require.Equal(t, "involvedObject.uid="+string(j.UID)+",reason=FailedCreate", selector.String())

	f.addPod(j, corev1.PodStatus{})
	require.NoError(t, f.Check(t.Context(), key), "the event is stale once there is a pod")
}

func TestAJobCanRunAgainAfterCleanUp(t *testing.T) {
	f := newFixture(t)
	j := f.reboot()
	f.addPod(j, corev1.PodStatus{Phase: corev1.PodFailed})
	require.NoError(t, f.CleanUp(t.Context(), key))
	actions := f.client.Actions()
	options := actions[len(actions)-1].(clienttesting.DeleteAction).GetDeleteOptions()
	require.Equal(t, j.UID, *options.Preconditions.UID)
	require.Equal(t, metav1.DeletePropagationBackground, *options.PropagationPolicy)
	require.NoError(t, f.CleanUp(t.Context(), key))
	providertest.RequireRefusal(t, f.Check(t.Context(), key), "disappeared")

	f.reboot()
	require.NoError(t, f.Check(t.Context(), key), "the earlier Job's pod does not count")
}

func TestCleanUpRunKeepsTheJobsOfOtherRuns(t *testing.T) {
	f := newFixture(t)
	for _, other := range []string{key, "run-1/old-0/again", "run-10/old-0/reboot", "not a label/old-0/reboot"} {
		require.NoError(t, f.Reboot(t.Context(), other, machine))
	}
	for _, run := range []string{"", "run-1", "not a label"} {
		require.NoError(t, f.CleanUpRun(t.Context(), run))
	}
	require.Len(t, f.jobs(), 1)
	require.Equal(t, "run-10", f.jobs()[0].Labels["decant/run"])
}

func TestAProbeOnlyListsJobs(t *testing.T) {
	f := newFixture(t)
	_, err := f.Probe(t.Context())
	require.NoError(t, err)
	require.Len(t, f.client.Actions(), 1)
	require.True(t, f.client.Actions()[0].Matches("list", "jobs"))

	f.client.PrependReactor("list", "jobs", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("forbidden") })
	_, err = f.Probe(t.Context())
	require.EqualError(t, err, "listing the Jobs in namespace ops: forbidden")
}
