package doctor

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/gate"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

const (
	account   = "system:serviceaccount:decant:decant"
	streaming = "streaming"
)

// fixture is an installation that passes every check until a test breaks it. Temporal, Kubernetes, the brokers, the
// provider and the gate are fakes.
type fixture struct {
	Setup
	t        *testing.T
	api      *fake.Clientset
	denied   []string // as "verb resource"
	temporal fakeTemporal
	brokers  fakeSystem
	cloud    fakeProvider
	alerts   fakeGate
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	f.api = fake.NewClientset(node, brokerPod("broker-0"), brokerPod("broker-1"), &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: streaming, Name: "broker"}})
	f.api.PrependReactor("create", "selfsubjectreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &authenticationv1.SelfSubjectReview{Status: authenticationv1.SelfSubjectReviewStatus{UserInfo: authenticationv1.UserInfo{Username: account}}}, nil
	})
	f.api.PrependReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		review.Status.Allowed = !slices.Contains(f.denied, review.Spec.ResourceAttributes.Verb+" "+review.Spec.ResourceAttributes.Resource)
		return true, review, nil
	})
	f.Kube = kubetest.NewWithConfig(f.api, &rest.Config{Host: "api"})
	t.Cleanup(f.Kube.Close)
	f.brokers.state = observed.Cluster{ID: "id", Brokers: []observed.Broker{{ID: 0, Pod: "broker-0", Alive: true}, {ID: 1, Pod: "broker-1", Alive: true}}}
	f.Providers, f.Gates = map[string]provider.Provider{"cloud": &f.cloud}, map[string]gate.Gate{"alerts": &f.alerts}
	f.ProviderNeeds = map[string][]kube.Permission{"cloud": {{Verb: "patch", Resource: "machines", Namespace: "fleet"}}}
	f.HasAPI, f.HasGuard = true, true
	f.temporal = fakeTemporal{retention: 30 * 24 * time.Hour, state: enumspb.NAMESPACE_STATE_REGISTERED, polled: time.Now()}
	f.serveTemporal()
	return f
}

func brokerPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: streaming, Name: name, Labels: map[string]string{"cluster": "broker"}},
		Spec:       corev1.PodSpec{NodeName: "old"},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

// serveTemporal prepares the fake Temporal server, and clears the developer's own TEMPORAL_* variables.
func (f *fixture) serveTemporal() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(f.t, err)
	f.temporal.server, f.temporal.listener = grpc.NewServer(), listener
	workflowservice.RegisterWorkflowServiceServer(f.temporal.server, &f.temporal)
	f.t.Cleanup(f.temporal.server.Stop)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "TEMPORAL_") {
			f.t.Setenv(name, "") // makes the test restore the variable afterwards
			require.NoError(f.t, os.Unsetenv(name))
		}
	}
	f.t.Setenv("TEMPORAL_ADDRESS", listener.Addr().String())
	f.t.Setenv("TEMPORAL_CONFIG_FILE", os.DevNull)
}

// run makes the checks, and requires that they wrote nothing to Kubernetes.
func (f *fixture) run() Report {
	go func() { _ = f.temporal.server.Serve(f.temporal.listener) }()
	var err error
	f.Catalog, err = system.NewCatalog(f.Kube, []system.System{&f.brokers}, f.Clusters)
	require.NoError(f.t, err)
	f.api.ClearActions()
	report := Run(f.t.Context(), f.Setup)
	for _, action := range f.api.Actions() {
		if !strings.HasPrefix(action.GetResource().Resource, "selfsubject") {
			require.Contains(f.t, []string{"get", "list"}, action.GetVerb(), action)
		}
	}
	return report
}

func (f *fixture) refuse(verb, resource string, err error) {
	f.api.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
}

// lock gives the cluster's lock to the upgrade pool-1. Temporal knows that upgrade unless status is zero.
func (f *fixture) lock(status enumspb.WorkflowExecutionStatus) {
	ref := model.ClusterRef{Namespace: streaming, Name: "broker", System: f.brokers.Name(), ID: f.brokers.state.ID}
	require.NoError(f.t, f.Kube.LockCluster(f.t.Context(), kube.Owner{Upgrade: "pool-1", Run: "run"}, ref))
	f.temporal.status = status
}

type fakeTemporal struct {
	workflowservice.UnimplementedWorkflowServiceServer
	server   *grpc.Server
	listener net.Listener

	namespaceErr, queueErr error
	retention              time.Duration
	state                  enumspb.NamespaceState
	polled                 time.Time
	status                 enumspb.WorkflowExecutionStatus
}

func (*fakeTemporal) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	return &workflowservice.GetSystemInfoResponse{}, nil
}

func (s *fakeTemporal) DescribeNamespace(context.Context, *workflowservice.DescribeNamespaceRequest) (*workflowservice.DescribeNamespaceResponse, error) {
	return &workflowservice.DescribeNamespaceResponse{
		NamespaceInfo: &namespacepb.NamespaceInfo{State: s.state}, Config: &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(s.retention)},
	}, serviceerror.ToStatus(s.namespaceErr).Err()
}

func (s *fakeTemporal) DescribeTaskQueue(context.Context, *workflowservice.DescribeTaskQueueRequest) (*workflowservice.DescribeTaskQueueResponse, error) {
	return &workflowservice.DescribeTaskQueueResponse{Pollers: []*taskqueuepb.PollerInfo{{LastAccessTime: timestamppb.New(s.polled)}}}, serviceerror.ToStatus(s.queueErr).Err()
}

func (s *fakeTemporal) DescribeWorkflowExecution(context.Context, *workflowservice.DescribeWorkflowExecutionRequest) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	if s.status == enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED {
		return nil, serviceerror.ToStatus(serviceerror.NewNotFound("workflow not found")).Err()
	}
	return &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: &workflowpb.WorkflowExecutionInfo{
		Type: &commonpb.WorkflowType{Name: upgrade.WorkflowName}, FirstRunId: "run", Status: s.status,
		Execution: &commonpb.WorkflowExecution{}, SearchAttributes: &commonpb.SearchAttributes{},
	}, ExecutionConfig: &workflowpb.WorkflowExecutionConfig{}}, nil
}

// fakeSystem is a broker system and its only cluster. As in fakeProvider, every method that could change something
// panics.
type fakeSystem struct {
	system.BrokerCluster
	system.Decommissioner
	unlabelled             bool
	state                  observed.Cluster
	connectErr, observeErr error
	identifyErrs           map[string]error
}

func (*fakeSystem) Name() string { return "scripted" }

func (*fakeSystem) Close() {}

func (s *fakeSystem) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels["cluster"], !s.unlabelled
}

func (s *fakeSystem) Connect(context.Context, system.ConnectConfig) (system.Cluster, error) {
	return s, s.connectErr
}

func (s *fakeSystem) Observe(context.Context) (observed.Cluster, error) {
	return s.state, s.observeErr
}

func (s *fakeSystem) Identify(_ context.Context, pod *corev1.Pod) (observed.Identity, error) {
	return observed.Identity{}, s.identifyErrs[pod.Name]
}

type fakeProvider struct {
	provider.Provider
	warnings []string
	err      error
	// hang, if set, blocks Probe until it is closed, even after the context has ended.
	hang chan struct{}
}

func (*fakeProvider) Action() model.MachineAction { return model.MachineReplace }

func (s *fakeProvider) Probe(context.Context) (provider.ProbeResult, error) {
	if s.hang != nil {
		<-s.hang
	}
	return provider.ProbeResult{Checked: "read the group", NotChecked: "launching", Warnings: s.warnings}, s.err
}

type fakeGate struct {
	firing []string
	err    error
}

func (s *fakeGate) Firing(context.Context) ([]string, error) { return s.firing, s.err }
