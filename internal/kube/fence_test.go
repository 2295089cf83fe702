package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload/kinds"
)

// fencedServer is an API server that has the owner's lock and one node, and answers every write with one status.
type fencedServer struct {
	locked      atomic.Bool
	writes      atomic.Int32
	writeStatus atomic.Int32
}

func (s *fencedServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	node := `{"kind":"Node","apiVersion":"v1","metadata":{"name":"peer"}}`
	switch {
	case r.Method != http.MethodGet:
		s.writes.Add(1)
		w.WriteHeader(int(s.writeStatus.Load()))
		fmt.Fprint(w, `{}`)
	case strings.HasSuffix(r.URL.Path, "/nodes"):
		fmt.Fprintf(w, `{"kind":"NodeList","apiVersion":"v1","items":[%s]}`, node)
	case strings.Contains(r.URL.Path, "/nodes/"):
		fmt.Fprint(w, node)
	case strings.Contains(r.URL.Path, "/configmaps/") && s.locked.Load():
		fmt.Fprintf(w, `{"kind":"ConfigMap","apiVersion":"v1","metadata":{"annotations":{"decant/upgrade":%q,"decant/run":%q}}}`, us.Upgrade, us.Run)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

// loadFenced connects as a worker does, so that the requests pass through the real transport.
func loadFenced(t *testing.T) (*kube.Client, *fencedServer) {
	api := &fencedServer{}
	api.writeStatus.Store(http.StatusOK)
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	config := fmt.Sprintf(`{"current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],"clusters":[{"name":"c","cluster":{"server":%q}}]}`, server.URL)
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	t.Setenv("KUBECONFIG", file)
	client, err := kube.Load(kube.ReachDirect, kinds.All, nil)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client, api
}

func TestALateAttemptWritesNothing(t *testing.T) {
	client, api := loadFenced(t)
	ctx, _ := fence.New(t.Context(), time.Now)
	fence.Require(ctx, "current attempt", func(context.Context) error { return assert.AnError })
	object := metav1.ObjectMeta{Namespace: namespace, Name: "broker-0"}

	_, evictErr := client.Evict(ctx, &corev1.Pod{ObjectMeta: object})
	for name, err := range map[string]error{
		"create": client.LockCluster(ctx, us, cluster),
		"patch":  client.ForceCordon(ctx, us, model.Machine{Node: "peer"}),
		"adopt":  client.AdoptNode(ctx, us, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "peer"}}, kube.StageAdded),
		"list":   client.LockNodes(ctx, us, nil, []string{"peer"}),
		"delete": client.DeletePVC(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: object}),
		"evict":  evictErr,
	} {
		assert.ErrorIs(t, err, assert.AnError, name)
	}
	require.Zero(t, api.writes.Load())

	// A dry run and a review change nothing, so the fence lets them pass.
	require.NoError(t, client.DryRunDeletePVC(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: object}))
	_, err := client.MayPatchPods(ctx, namespace)
	require.NoError(t, err)
	require.NotZero(t, api.writes.Load())
}

func TestAnAttemptWritesNothingOnceItsLockIsReleased(t *testing.T) {
	client, api := loadFenced(t)
	ctx, _ := fence.New(t.Context(), time.Now)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "broker-0"}}
	api.locked.Store(true)
	_, err := client.RequireLock(ctx, us, cluster)
	require.NoError(t, err)
	require.NoError(t, client.DeletePod(ctx, pod))

	api.locked.Store(false)
	require.ErrorAs(t, client.DeletePod(ctx, pod), new(*kube.InterferenceError))
	require.EqualValues(t, 1, api.writes.Load())

	require.NoError(t, client.LockCluster(ctx, us, cluster), "taking the lock again needs no lock")
}

func TestAWriteIsInFlightUnlessTheAPIServerAnsweredIt(t *testing.T) {
	client, api := loadFenced(t)
	for status, inFlight := range map[int32]bool{http.StatusCreated: false, http.StatusForbidden: false, http.StatusGatewayTimeout: true} {
		api.writeStatus.Store(status)
		ctx, guard := fence.New(t.Context(), time.Now)
		require.Equal(t, status != http.StatusCreated, client.LockCluster(ctx, us, cluster) != nil)
		assert.Equal(t, inFlight, !guard.LastUnanswered().IsZero(), status)
	}
}
