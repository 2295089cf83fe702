package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/model"
)

func newPVC(uid types.UID) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "datadir", UID: uid, ResourceVersion: "41"}}
}

func TestAPVCIsDeletedOnlyAsItWasRead(t *testing.T) {
	client, api := newClient()
	failWith(api, "delete", conflict)
	assert.Error(t, client.DeletePVC(t.Context(), newPVC("recorded")), "a conflict does not mean that the PVC is gone")
	sent := lastAction(api).(clienttesting.DeleteAction).GetDeleteOptions().Preconditions
	assert.Equal(t, &metav1.Preconditions{UID: new(types.UID("recorded")), ResourceVersion: new("41")}, sent)
}

// The annotation gives the PVC a new resource version, so the patch itself must be conditional on the version that was
// read.
func TestAPVCWithDataIsAnnotatedOnlyAsItWasRead(t *testing.T) {
	client, api := newClient()
	failWith(api, "patch", conflict)
	assert.Error(t, client.DeletePVCWithData(t.Context(), us, newPVC("recorded")))
	assert.Contains(t, string(lastAction(api).(clienttesting.PatchAction).GetPatch()), `"resourceVersion":"41"`)
}

func TestFencePVCDeletionReportsAPVCThatIsAlreadyDeleted(t *testing.T) {
	terminating, other := newPVC("recorded"), newPVC("recorded")
	terminating.DeletionTimestamp, other.Name = new(metav1.Now()), "other"
	member := model.Member{Cluster: cluster, PVCs: []model.PVC{{Name: "datadir", UID: "recorded"}}}
	for name, pvc := range map[string]*corev1.PersistentVolumeClaim{
		"intact": newPVC("recorded"), "terminating": terminating, "replaced": newPVC("successor"), "gone": other,
	} {
		client, _ := newClient(pvc)
		fenced, err := client.FencePVCDeletion(t.Context(), member.AsNodeLocalPod())
		require.NoError(t, err, name)
		assert.Equal(t, name == "intact", fenced, name)
	}
}

func TestTheAnnotationOfAnInterruptedFenceIsRemoved(t *testing.T) {
	pvc, set := newPVC("recorded"), &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "broker"}}
	pvc.Annotations = map[string]string{"decant/spared": "true", "theirs": "kept"}
	set.Annotations = pvc.Annotations
	client, api := newClient(pvc, set)
	require.NoError(t, client.RemoveVersionBumpAnnotations(t.Context()))
	pvc, err := api.CoreV1().PersistentVolumeClaims(namespace).Get(t.Context(), pvc.Name, metav1.GetOptions{})
	require.NoError(t, err)
	set, err = api.AppsV1().StatefulSets(namespace).Get(t.Context(), set.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"theirs": "kept"}, pvc.Annotations)
	assert.Equal(t, pvc.Annotations, set.Annotations)
}

func TestAFenceAnnotationInAForbiddenNamespaceIsLeftAlone(t *testing.T) {
	pvc := newPVC("recorded")
	pvc.Annotations = map[string]string{"decant/spared": "true"}
	client, api := newClient(pvc)
	failWith(api, "patch", apierrors.NewForbidden(corev1.Resource("persistentvolumeclaims"), pvc.Name, nil))
	require.NoError(t, client.RemoveVersionBumpAnnotations(t.Context()))
	failWith(api, "patch", conflict)
	assert.Error(t, client.RemoveVersionBumpAnnotations(t.Context()))
}
