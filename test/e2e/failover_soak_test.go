//go:build soak

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
)

// The lab cannot disconnect a running machine. So the test stops the machine, and fakes the cloud's answers until it
// lets the real answer through.
func TestFasterFailoverWithTwoGuards(t *testing.T) {
	address := guardAddress(t)
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 3, Guard: address})
	cloudURL, err := url.Parse(r.CloudURL)
	require.NoError(t, err)
	var answer atomic.Pointer[string]
	answer.Store(new(`{"state": "running"}`))
	cloud := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if body := answer.Load(); body != nil {
			fmt.Fprint(w, *body)
			return
		}
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: cloudURL.Scheme, Host: cloudURL.Host}).ServeHTTP(w, request)
	}))
	t.Cleanup(cloud.Close)
	config, err := os.ReadFile(r.configFile)
	require.NoError(t, err)
	limited := r.withConfig(strings.ReplaceAll(string(config), cloudURL.Host, cloud.Listener.Addr().String())).withConfig("pollInterval: 50ms")
	limited.ensureRelease("--guard")
	restoreRole := r.revokeRole("default", "decant-guard", authorizationv1.ResourceAttributes{Verb: "patch", Resource: "pods"})
	guards := []*process{limited.startWorker("--guard", address), limited.startWorker("--guard", guardAddress(t))}
	bothSay := func(text string) {
		for _, guard := range guards {
			guard.awaitOutput(text)
		}
	}
	bothSay("patch pods in default")
	restoreRole()
	bothSay("Faster failover is on")

	// await waits until the Deployment has count pods that all tolerate a failed node for the given seconds, and
	// returns them by name.
	await := func(count int, seconds int64) (pods map[string]corev1.Pod) {
		r.eventually(fmt.Sprintf("%d pods with tolerations of %d s", count, seconds), func(ctx context.Context) bool {
			list, err := r.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=" + lab.PlainDeployment})
			if err != nil {
				return false
			}
			pods = map[string]corev1.Pod{}
			for _, pod := range list.Items {
				if *pod.Spec.Tolerations[0].TolerationSeconds == seconds && *pod.Spec.Tolerations[1].TolerationSeconds == seconds {
					pods[pod.Name] = pod
				}
			}
			return len(pods) == count && len(list.Items) == count
		})
		return pods
	}
	before := await(3, 300)
	r.shell("kubectl annotate deployment web decant/fast-failover=true")
	await(3, 120)
	r.shell("kubectl annotate deployment web decant/fast-failover-")
	var victim string
	for name, pod := range await(3, 300) {
		assert.Equal(t, before[name].UID, pod.UID)
		assert.Equal(t, before[name].Status.ContainerStatuses, pod.Status.ContainerStatuses)
		assert.Equal(t, before[name].Annotations, pod.Annotations)
		victim = name
	}

	r.shell("kubectl annotate deployment web decant/fast-failover=1s")
	await(3, 1)
	require.NoError(t, r.StopNode(t.Context(), before[victim].Spec.NodeName))
	bothSay("says that the machine is running")
	answer.Store(new("{}"))
	bothSay("cannot be asked")
	answer.Store(new(`{"state": "gone"}`))
	bothSay("no provider knows the machine")
	require.NotNil(t, await(4, 1)[victim].DeletionTimestamp, "the pod stays, and its replacement has the short tolerations too")

	answer.Store(nil)
	assert.NotContains(t, await(3, 1), victim)
	events := func(reason string) string {
		return r.shell(`kubectl get events --field-selector reason=` + reason + ` -o jsonpath='{range .items[*]}{.involvedObject.name}: {.message}{end}'`)
	}
	r.eventually("the Event of the deletion", func(context.Context) bool { return events("FailoverForced") != "" })
	assert.Equal(t, victim+": Force-deleted the pod from the dead node "+before[victim].Spec.NodeName+": provider lab says that the machine is off", events("FailoverForced"))
	assert.Equal(t, "web: decant/fast-failover is 1s: below 120 s, a mere restart of a kubelet can evict the pods", events("FailoverTooShort"))
	for _, guard := range guards {
		assert.Zero(t, guard.stop(syscall.SIGTERM))
		assert.Equal(t, 1, strings.Count(guard.stderr.String(), "FailoverTooShort"))
		assert.NotContains(t, guard.stderr.String(), "forbidden")
	}
	r.requireCleanAudit()
}
