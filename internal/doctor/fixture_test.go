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
	"github.com/decant/decant/internal/kube/clientset/clientsettest"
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

// world passes every check until a test bends it. Each of its parts answers as it is scripted to.
type world struct {
	Setup
	t        *testing.T
	api      *fake.Clientset
	denied   []string // as "verb resource"
	temporal temporalScript
	brokers  brokerScript
	cloud    cloudScript
	alerts   gateScript
}

func newWorld(t *testing.T) *world {
	w := &world{t: t}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	w.api = fake.NewClientset(node, brokerPod("broker-0"), brokerPod("broker-1"), &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: streaming, Name: "broker"}})
	w.api.PrependReactor("create", "selfsubjectreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &authenticationv1.SelfSubjectReview{Status: authenticationv1.SelfSubjectReviewStatus{UserInfo: authenticationv1.UserInfo{Username: account}}}, nil
	})
	w.api.PrependReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		review.Status.Allowed = !slices.Contains(w.denied, review.Spec.ResourceAttributes.Verb+" "+review.Spec.ResourceAttributes.Resource)
		return true, review, nil
	})
	w.Kube = kube.New(clientsettest.Wrap(w.api), &rest.Config{Host: "api"}, kube.ReachDirect)
	t.Cleanup(w.Kube.Close)
	w.brokers.state = observed.Cluster{ID: "id", Brokers: []observed.Broker{{ID: 0, Pod: "broker-0", Alive: true}, {ID: 1, Pod: "broker-1", Alive: true}}}
	w.Providers, w.Gates = map[string]provider.Provider{"cloud": &w.cloud}, map[string]gate.Gate{"alerts": &w.alerts}
	w.ProviderNeeds = map[string][]kube.Permission{"cloud": {{Verb: "patch", Resource: "machines", Namespace: "fleet"}}}
	w.API, w.Guard = true, true
	w.temporal = temporalScript{retention: 30 * 24 * time.Hour, state: enumspb.NAMESPACE_STATE_REGISTERED, polled: time.Now()}
	w.serveTemporal()
	return w
}

func brokerPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: streaming, Name: name, Labels: map[string]string{"cluster": "broker"}},
		Spec:       corev1.PodSpec{NodeName: "old"},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

// serveTemporal also hides the developer's own settings.
func (w *world) serveTemporal() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(w.t, err)
	w.temporal.server, w.temporal.listener = grpc.NewServer(), listener
	workflowservice.RegisterWorkflowServiceServer(w.temporal.server, &w.temporal)
	w.t.Cleanup(w.temporal.server.Stop)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "TEMPORAL_") {
			w.t.Setenv(name, "") // so that it is restored
			require.NoError(w.t, os.Unsetenv(name))
		}
	}
	w.t.Setenv("TEMPORAL_ADDRESS", listener.Addr().String())
	w.t.Setenv("TEMPORAL_CONFIG_FILE", os.DevNull)
}

// run also requires that Kubernetes was asked for no change.
func (w *world) run() Report {
	go func() { _ = w.temporal.server.Serve(w.temporal.listener) }()
	var err error
	w.Catalog, err = system.NewCatalog(w.Kube, []system.System{&w.brokers}, w.Clusters)
	require.NoError(w.t, err)
	w.api.ClearActions()
	report := Run(w.t.Context(), w.Setup)
	for _, action := range w.api.Actions() {
		if !strings.HasPrefix(action.GetResource().Resource, "selfsubject") {
			require.Contains(w.t, []string{"get", "list"}, action.GetVerb(), action)
		}
	}
	return report
}

func (w *world) refuse(verb, resource string, err error) {
	w.api.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
}

// lock has the upgrade pool-1 hold the cluster. Temporal knows of it unless the status is zero.
func (w *world) lock(status enumspb.WorkflowExecutionStatus) {
	ref := model.ClusterRef{Namespace: streaming, Name: "broker", System: w.brokers.Name(), ID: w.brokers.state.ID}
	require.NoError(w.t, w.Kube.LockCluster(w.t.Context(), kube.Owner{Upgrade: "pool-1", Run: "run"}, ref))
	w.temporal.status = status
}

type temporalScript struct {
	workflowservice.UnimplementedWorkflowServiceServer
	server   *grpc.Server
	listener net.Listener

	namespaceErr, queueErr error
	retention              time.Duration
	state                  enumspb.NamespaceState
	polled                 time.Time
	status                 enumspb.WorkflowExecutionStatus
}

func (*temporalScript) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	return &workflowservice.GetSystemInfoResponse{}, nil
}

func (s *temporalScript) DescribeNamespace(context.Context, *workflowservice.DescribeNamespaceRequest) (*workflowservice.DescribeNamespaceResponse, error) {
	return &workflowservice.DescribeNamespaceResponse{
		NamespaceInfo: &namespacepb.NamespaceInfo{State: s.state}, Config: &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(s.retention)},
	}, serviceerror.ToStatus(s.namespaceErr).Err()
}

func (s *temporalScript) DescribeTaskQueue(context.Context, *workflowservice.DescribeTaskQueueRequest) (*workflowservice.DescribeTaskQueueResponse, error) {
	return &workflowservice.DescribeTaskQueueResponse{Pollers: []*taskqueuepb.PollerInfo{{LastAccessTime: timestamppb.New(s.polled)}}}, serviceerror.ToStatus(s.queueErr).Err()
}

func (s *temporalScript) DescribeWorkflowExecution(context.Context, *workflowservice.DescribeWorkflowExecutionRequest) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	if s.status == enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED {
		return nil, serviceerror.ToStatus(serviceerror.NewNotFound("workflow not found")).Err()
	}
	return &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: &workflowpb.WorkflowExecutionInfo{
		Type: &commonpb.WorkflowType{Name: upgrade.WorkflowName}, FirstRunId: "run", Status: s.status,
		Execution: &commonpb.WorkflowExecution{}, SearchAttributes: &commonpb.SearchAttributes{},
	}, ExecutionConfig: &workflowpb.WorkflowExecutionConfig{}}, nil
}

// brokerScript is a system and its one cluster. Like the cloud's, any method that could change something panics.
type brokerScript struct {
	system.Cluster
	unlabelled             bool
	state                  observed.Cluster
	connectErr, observeErr error
	silent                 map[string]error
}

func (*brokerScript) Name() string { return "scripted" }

func (*brokerScript) Close() {}

func (s *brokerScript) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels["cluster"], !s.unlabelled
}

func (s *brokerScript) Connect(context.Context, system.ConnectConfig) (system.Cluster, error) {
	return s, s.connectErr
}

func (s *brokerScript) Observe(context.Context) (observed.Cluster, error) {
	return s.state, s.observeErr
}

func (s *brokerScript) Identify(_ context.Context, pod *corev1.Pod) (observed.Identity, error) {
	return observed.Identity{}, s.silent[pod.Name]
}

type cloudScript struct {
	provider.Provider
	doubts []string
	err    error
	// hang, if set, is waited for whatever becomes of the context.
	hang chan struct{}
}

func (*cloudScript) Action() model.MachineAction { return model.MachineReplace }

func (s *cloudScript) Probe(context.Context) (provider.Findings, error) {
	if s.hang != nil {
		<-s.hang
	}
	return provider.Findings{Seen: "read the group", Untried: "launching", Doubts: s.doubts}, s.err
}

type gateScript struct {
	firing []string
	err    error
}

func (s *gateScript) Firing(context.Context) ([]string, error) { return s.firing, s.err }
