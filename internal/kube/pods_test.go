package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
)

func newPod(uid types.UID) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "broker-0", UID: uid, ResourceVersion: "41"}}
}

func TestEveryDeleteHasAUIDPreconditionAndIsSafeToRepeat(t *testing.T) {
	ctx, recorded := t.Context(), metav1.Preconditions{UID: new(types.UID("recorded"))}
	for name, c := range map[string]struct {
		remove func(*kube.Client) error
		sent   metav1.Preconditions
	}{
		"node":       {func(c *kube.Client) error { return c.DeleteNode(ctx, machine) }, recorded},
		"lock":       {func(c *kube.Client) error { return c.UnlockCluster(ctx, us, cluster) }, recorded},
		"pod":        {func(c *kube.Client) error { return c.DeletePod(ctx, newPod("recorded")) }, recorded},
		"forced pod": {func(c *kube.Client) error { return c.ForceDeletePod(ctx, newPod("recorded")) }, recorded},
		"unscheduled pod": {
			func(c *kube.Client) error { return c.DeleteUnstartedPod(ctx, newPod("recorded")) },
			metav1.Preconditions{UID: recorded.UID, ResourceVersion: new("41")},
		},
	} {
		client, api := lockedClient(t)
		for _, gone := range []error{conflict, apierrors.NewNotFound(corev1.Resource("objects"), name)} {
			failWith(api, "delete", gone)
			require.NoError(t, c.remove(client), name)
			assert.Equal(t, &c.sent, lastAction(api).(clienttesting.DeleteAction).GetDeleteOptions().Preconditions, name)
		}
		failWith(api, "delete", apierrors.NewServiceUnavailable("the API server is down"))
		assert.Error(t, c.remove(client), name)
	}
}

func TestEvictHasAUIDPreconditionAndExplainsARefusal(t *testing.T) {
	pdbRefusal := apierrors.NewTooManyRequests("Cannot evict pod.", 10)
	pdbRefusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Message: "The budget needs 3 healthy pods."}}
	for name, c := range map[string]struct {
		answer  error
		refusal *kube.Refusal
	}{
		"granted":                          {},
		"already replaced":                 {answer: conflict},
		"refused by a PodDisruptionBudget": {pdbRefusal, &kube.Refusal{Message: "Cannot evict pod. The budget needs 3 healthy pods.", Temporary: true}},
		"denied":                           {apierrors.NewBadRequest("A webhook says no."), &kube.Refusal{Message: "A webhook says no."}},
	} {
		client, api := newClient()
		failWith(api, "create", c.answer)
		refusal, err := client.Evict(t.Context(), newPod("recorded"))
		require.NoError(t, err, name)
		if c.refusal != nil {
			c.refusal.Status = c.answer.(apierrors.APIStatus).Status()
		}
		assert.Equal(t, c.refusal, refusal, name)
		eviction := lastAction(api).(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
		assert.Equal(t, metav1.NewUIDPreconditions("recorded"), eviction.DeleteOptions.Preconditions, name)
	}
}

func TestTolerateCordonChangesOnlyThePodThatWasRead(t *testing.T) {
	client, _ := newClient(newPod("successor"))
	for _, uid := range []types.UID{"predecessor", "successor"} {
		require.NoError(t, client.TolerateCordon(t.Context(), newPod(uid)))
		live, err := client.Pod(t.Context(), namespace, "broker-0")
		require.NoError(t, err)
		assert.Equal(t, uid == live.UID, kube.ToleratesCordon(live))
		assert.Equal(t, uid == live.UID, inventory.Tolerates(&live.Spec, inventory.CordonTaint))
	}
}
