package kube_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

var (
	cluster  = model.ClusterRef{Namespace: namespace, Name: "broker", System: "kafka", ID: "cluster-1"}
	conflict = apierrors.NewConflict(corev1.Resource("objects"), "name", errors.New("the precondition failed"))
)

func TestOnlyOneUpgradeAtATimeCanLockACluster(t *testing.T) {
	client, _ := newClient()
	for range 2 {
		require.NoError(t, client.LockCluster(t.Context(), us, cluster))
	}
	renamed, neighbour := cluster, cluster
	renamed.Name, neighbour.ID = "as-another-worker-calls-it", "cluster-2"
	for _, other := range []kube.Owner{them, sameID} {
		require.NoError(t, client.UnlockCluster(t.Context(), other, cluster))
		var locked *kube.LockedError
		require.ErrorAs(t, client.LockCluster(t.Context(), other, renamed), &locked)
		assert.Equal(t, us.Upgrade, locked.Holder)
		holder, err := client.OtherClusterLockHolder(t.Context(), other, cluster)
		require.NoError(t, err)
		assert.Equal(t, us.Upgrade, holder)
	}
	require.NoError(t, client.LockCluster(t.Context(), them, neighbour))

	for range 2 {
		require.NoError(t, client.UnlockCluster(t.Context(), us, cluster))
	}
	require.NoError(t, client.LockCluster(t.Context(), them, cluster))
	_, err := client.RequireLock(t.Context(), us, cluster)
	assert.ErrorAs(t, err, new(*kube.InterferenceError), "a late attempt")
}

// lockedClient gives the lock the UID and the version that an API server would.
func lockedClient(t *testing.T) (*kube.Client, *fake.Clientset) {
	client, api := newClient()
	api.PrependReactor("create", "configmaps", func(action clienttesting.Action) (bool, runtime.Object, error) {
		lock := action.(clienttesting.CreateAction).GetObject().(*corev1.ConfigMap)
		lock.UID, lock.ResourceVersion = "recorded", "41"
		return false, nil, nil
	})
	require.NoError(t, client.LockCluster(t.Context(), us, cluster))
	return client, api
}

func TestTheUndoLogOutlivesTheAttemptThatSavedIt(t *testing.T) {
	client, api := lockedClient(t)
	open := func() (*kube.Lock, map[string]int) {
		lock, err := client.RequireLock(t.Context(), us, cluster)
		require.NoError(t, err)
		entries := map[string]int{}
		require.NoError(t, lock.Load(&entries))
		return lock, entries
	}
	lock, entries := open()
	assert.Empty(t, entries)
	require.NoError(t, lock.Save(t.Context(), map[string]int{"rate": 7}))
	assert.Equal(t, "41", lastAction(api).(clienttesting.UpdateAction).GetObject().(*corev1.ConfigMap).ResourceVersion)

	require.NoError(t, client.LockCluster(t.Context(), us, cluster))
	lock, entries = open()
	assert.Equal(t, map[string]int{"rate": 7}, entries)
	assert.ErrorContains(t, lock.Load(new([]string)), "damaged")

	failWith(api, "update", conflict)
	assert.ErrorIs(t, lock.Save(t.Context(), entries), conflict)
}

func TestTheUndoLogMayOutgrowAConfigMap(t *testing.T) {
	client, api := lockedClient(t)
	for _, mebibytes := range []int{2, 1, 0} {
		saved, loaded := make([]byte, mebibytes<<20+1), []byte(nil)
		_, _ = rand.Read(saved) // so that it does not compress
		lock, err := client.RequireLock(t.Context(), us, cluster)
		require.NoError(t, err)
		require.NoError(t, lock.Save(t.Context(), saved))

		lock, err = client.RequireLock(t.Context(), us, cluster)
		require.NoError(t, err)
		require.NoError(t, lock.Load(&loaded))
		require.True(t, bytes.Equal(saved, loaded))
		stored, err := api.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, stored.Items, mebibytes+1, "earlier parts are deleted")
		for _, part := range stored.Items {
			require.Less(t, len(part.BinaryData["ledger.json.gz"]), 1_000_000)
		}
	}
}
