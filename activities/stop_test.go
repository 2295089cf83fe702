package activities

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
)

func TestWithDrainCleanerThePodThatNeedsThePDBStopsFirst(t *testing.T) {
	api := fake.NewSimpleClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old-0", UID: "recorded"}})
	api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if *action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).DeleteOptions.Preconditions.UID != "recorded" {
			return true, nil, nil
		}
		return true, nil, &apierrors.StatusError{ErrStatus: metav1.Status{
			Code: http.StatusInternalServerError, Message: "denied the request: The pod will be rolled by the Strimzi Cluster Operator",
		}}
	})
	var deleted []string
	api.PrependReactor("delete", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		deleted = append(deleted, action.(clienttesting.DeleteAction).GetName())
		return true, nil, nil
	})
	a, machine := newActivities(t), model.Machine{Node: "old-0", UID: "recorded"}
	a.Kube = kubetest.New(api)
	require.True(t, runAsOwner(t, a.AcquireLocks, LockTargets{Nodes: []string{machine.Node}}).Done)
	require.True(t, runAsOwner(t, a.Cordon, machine).Done)

	var objects inventory.Objects
	members := []model.Member{{Pod: "controller", BypassesPDB: true}, {Pod: "broker"}}
	for _, member := range members {
		objects.Pods = append(objects.Pods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Name: member.Pod, UID: "recorded",
			Labels:          map[string]string{"strimzi.io/kind": "Kafka", "strimzi.io/cluster": "events", "strimzi.io/name": "events-kafka"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "StrimziPodSet", Controller: new(true)}},
		}})
	}
	verdict, err := a.stopPods(t.Context(), Call{Owner: testOwner}, objects, machine, members, drain.MemberPods{})
	require.NoError(t, err)
	require.Empty(t, verdict.Refusal)
	require.Equal(t, []string{"broker", "controller"}, deleted)
}
