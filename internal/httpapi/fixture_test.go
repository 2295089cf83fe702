package httpapi

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/kube/clientset/clientsettest"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

const (
	operatorToken, readerToken = "operator-secret", "reader-secret"
	oneNode                    = `{"nodes": ["old-0"]}`
)

// fixture is the API with fakes for Temporal and Kubernetes. The tests in test/e2e use the real ones.
type fixture struct {
	t          *testing.T
	handler    http.Handler
	temporal   *fakeTemporal
	kubernetes *fake.Clientset
	tokenFile  string
	log        strings.Builder
	plan       func(upgrade.Request) (upgrade.Plan, error)
	// users maps the tokens that Kubernetes accepts to their users. authorize decides what those users may do.
	users     map[string]string
	authorize func(authorizationv1.SubjectAccessReviewSpec) bool
}

// runWithFixture runs a test on a fake clock, which advances only while every goroutine is blocked.
func runWithFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t)) })
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		t: t, temporal: &fakeTemporal{runs: map[string]*fakeRun{}}, kubernetes: fake.NewClientset(), tokenFile: filepath.Join(t.TempDir(), "tokens"),
		plan:  func(upgrade.Request) (upgrade.Plan, error) { return upgrade.Plan{}, nil },
		users: map[string]string{"pod-secret": "pod"}, authorize: func(authorizationv1.SubjectAccessReviewSpec) bool { return true },
	}
	f.kubernetes.PrependReactor("create", "*", func(action kubetesting.Action) (bool, runtime.Object, error) {
		object := action.(kubetesting.CreateAction).GetObject()
		switch review := object.(type) {
		case *authenticationv1.TokenReview:
			review.Status.Error = "invalid bearer token"
			if name, known := f.users[review.Spec.Token]; known {
				user := authenticationv1.UserInfo{Username: name, UID: "7", Groups: []string{"pods"}, Extra: map[string]authenticationv1.ExtraValue{"scope": {"all"}}}
				review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: user}
			}
		case *authorizationv1.SubjectAccessReview:
			review.Status.Allowed = f.authorize(review.Spec)
		}
		return true, object, nil
	})
	f.writeTokens(operatorToken + " ci operator\n" + readerToken + " dashboard reader\n")
	var err error
	f.handler, err = New(Options{
		Upgrades: starter.New(f.temporal), Kubernetes: clientsettest.Wrap(f.kubernetes), TokenFile: f.tokenFile, Logger: slog.New(slog.NewTextHandler(&f.log, nil)),
		Plan: func(_ context.Context, request upgrade.Request) (upgrade.Plan, error) { return f.plan(request) },
	})
	require.NoError(t, err)
	return f
}

func (f *fixture) writeTokens(text string) {
	require.NoError(f.t, os.WriteFile(f.tokenFile, []byte(text), 0o600))
}

// countRequests counts the requests to Kubernetes for a resource.
func (f *fixture) countRequests(resource string) int {
	return len(slices.DeleteFunc(f.kubernetes.Actions(), func(action kubetesting.Action) bool { return action.GetResource().Resource != resource }))
}

type option func(*http.Request)

func withToken(token string) option {
	return func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) }
}
func withoutToken(r *http.Request) { r.Header.Del("Authorization") }
func fromAddress(address string) option {
	return func(r *http.Request) { r.RemoteAddr = address + ":1234" }
}
func withKey(key string) option {
	return func(r *http.Request) { r.Header.Add(idempotencyKeyHeader, key) }
}

// send makes a call such as "GET /v1/upgrades", as the operator unless an option says otherwise.
func (f *fixture) send(line, body string, options ...option) reply {
	method, path, _ := strings.Cut(line, " ")
	request := httptest.NewRequestWithContext(f.t.Context(), method, path, strings.NewReader(body))
	for _, apply := range append([]option{withToken(operatorToken)}, options...) {
		apply(request)
	}
	recorder := httptest.NewRecorder()
	f.handler.ServeHTTP(recorder, request)
	return reply{recorder, f.t}
}

// sendAsync makes a call in another goroutine, and returns once the call has been answered or is blocked.
func (f *fixture) sendAsync(line string, options ...option) <-chan reply {
	answered := make(chan reply, 1)
	go func() { answered <- f.send(line, "", options...) }()
	synctest.Wait()
	return answered
}

type reply struct {
	*httptest.ResponseRecorder
	t *testing.T
}

func (r reply) requireStatus(code int) reply {
	r.t.Helper()
	require.Equal(r.t, code, r.Code, r.Body.String())
	return r
}

func (r reply) requireProblem(code int, detail string) problem {
	r.t.Helper()
	p := bodyOf[problem](r.requireStatus(code))
	assert.Equal(r.t, problemContentType, r.Header().Get("Content-Type"))
	assert.Equal(r.t, code, p.Status)
	assert.Contains(r.t, p.Detail, detail)
	assert.Equal(r.t, code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable, r.Header().Get("Retry-After") != "", "Retry-After")
	return p
}

func bodyOf[T any](r reply) (body T) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal(r.Body.Bytes(), &body))
	return body
}

// fakeTemporal is a Temporal client whose workflows have the status that a test sets.
type fakeTemporal struct {
	client.Client
	mutex sync.Mutex
	runs  map[string]*fakeRun
	// down makes every call fail. noWorker makes every query hang.
	down, noWorker bool
	calls          int
	// onSignal is the effect of any signal.
	onSignal func(*upgrade.Status)
	signals  []string
}

type fakeRun struct {
	status upgrade.Status
	memo   map[string]any
}

func (f *fakeTemporal) set(id string, change func(*upgrade.Status)) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.runs[id] == nil {
		f.runs[id] = &fakeRun{status: upgrade.Status{ID: id, Phase: upgrade.PhaseRunning}}
	}
	if change != nil {
		change(&f.runs[id].status)
	}
}

func (f *fakeTemporal) setDown(down bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.down = down
}

func inPhase(phase upgrade.Phase) func(*upgrade.Status) {
	return func(s *upgrade.Status) { s.Phase = phase }
}

func awaiting(nodes ...string) func(*upgrade.Status) {
	return func(s *upgrade.Status) { s.AwaitingNodes = nodes }
}

func (f *fakeTemporal) enter() (release func(), err error) {
	f.mutex.Lock()
	f.calls++
	if f.down {
		err = serviceerror.NewUnavailable("connection refused")
	}
	return f.mutex.Unlock, err
}

func (f *fakeTemporal) ExecuteWorkflow(_ context.Context, options client.StartWorkflowOptions, _ any, _ ...any) (client.WorkflowRun, error) {
	release, err := f.enter()
	defer release()
	if err != nil {
		return nil, err
	}
	if earlier := f.runs[options.ID]; earlier != nil && (!earlier.status.Phase.Ended() || options.WorkflowIDReusePolicy == enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE) {
		return nil, serviceerror.NewWorkflowExecutionAlreadyStarted("already started", "", "")
	}
	f.runs[options.ID] = &fakeRun{status: upgrade.Status{ID: options.ID, Phase: upgrade.PhaseRunning}, memo: options.Memo}
	return nil, nil
}

func (r *fakeRun) info() *workflowpb.WorkflowExecutionInfo {
	info := &workflowpb.WorkflowExecutionInfo{
		Execution: &commonpb.WorkflowExecution{WorkflowId: r.status.ID}, Type: &commonpb.WorkflowType{Name: upgrade.WorkflowName},
		Status: enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{}},
	}
	if r.status.Phase.Ended() {
		info.Status = enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED
	}
	for name, value := range r.memo {
		info.Memo.Fields[name], _ = converter.GetDefaultDataConverter().ToPayload(value)
	}
	return info
}

func (f *fakeTemporal) DescribeWorkflow(_ context.Context, id, _ string) (*client.WorkflowExecutionDescription, error) {
	release, err := f.enter()
	defer release()
	if err == nil && f.runs[id] == nil {
		err = serviceerror.NewNotFound("workflow not found")
	}
	if err != nil {
		return nil, err
	}
	return &client.WorkflowExecutionDescription{RawResponse: &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: f.runs[id].info()}}, nil
}

func (f *fakeTemporal) QueryWorkflow(ctx context.Context, id, _, _ string, _ ...any) (converter.EncodedValue, error) {
	if f.noWorker {
		<-ctx.Done()
		return nil, serviceerror.NewDeadlineExceeded("context deadline exceeded")
	}
	release, err := f.enter()
	defer release()
	payloads, _ := converter.GetDefaultDataConverter().ToPayloads(f.runs[id].status)
	return client.NewValue(payloads), err
}

type endedRun struct {
	client.WorkflowRun
	status upgrade.Status
}

func (r endedRun) Get(_ context.Context, result any) error {
	*result.(*upgrade.Status) = r.status
	return nil
}

func (f *fakeTemporal) GetWorkflow(_ context.Context, id, _ string) client.WorkflowRun {
	release, _ := f.enter()
	defer release()
	return endedRun{status: f.runs[id].status}
}

func (f *fakeTemporal) SignalWorkflow(_ context.Context, id, _, name string, argument any) error {
	release, err := f.enter()
	defer release()
	encoded, _ := json.Marshal(argument)
	f.signals = append(f.signals, name+" "+string(encoded))
	if f.onSignal != nil {
		f.onSignal(&f.runs[id].status)
	}
	return err
}

func (f *fakeTemporal) ListWorkflow(_ context.Context, request *workflowservice.ListWorkflowExecutionsRequest) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	release, err := f.enter()
	defer release()
	if err != nil {
		return nil, err
	}
	first, _ := strconv.Atoi(string(request.NextPageToken))
	page := &workflowservice.ListWorkflowExecutionsResponse{}
	for _, id := range slices.Sorted(maps.Keys(f.runs))[first:] {
		page.Executions = append(page.Executions, f.runs[id].info())
		if len(page.Executions) == int(request.PageSize) {
			page.NextPageToken = []byte(strconv.Itoa(first + len(page.Executions)))
			break
		}
	}
	return page, nil
}

func (f *fakeTemporal) DescribeTaskQueue(context.Context, string, enumspb.TaskQueueType) (*workflowservice.DescribeTaskQueueResponse, error) {
	release, err := f.enter()
	defer release()
	return &workflowservice.DescribeTaskQueueResponse{}, err
}

// withUnreadableBody gives a request a body that fails the test if it is read.
func withUnreadableBody(t *testing.T, length int64) option {
	return func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(forbiddenReader{t}), length }
}

type forbiddenReader struct{ t *testing.T }

func (r forbiddenReader) Read([]byte) (int, error) {
	r.t.Error("the body was read")
	return 0, io.EOF
}
