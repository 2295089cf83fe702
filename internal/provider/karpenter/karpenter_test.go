package karpenter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"
)

// providerWith returns a provider over a fake API server that has the given objects. Karpenter's real controllers run
// only in test/e2e.
func providerWith(t *testing.T, objects ...string) *Provider {
	api := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{nodeClaims: "NodeClaimList", events: "EventList"})
	for _, text := range objects {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(text), object))
		require.NoError(t, api.Tracker().Add(object))
	}
	p, err := New(Settings{NodePool: "brokers"}, api)
	require.NoError(t, err)
	return p
}

func poolAnnotated(annotations string) string {
	return `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: brokers}, spec: {template: {metadata: {annotations: {` + annotations + `}}, spec: {expireAfter: Never}}}}`
}

func TestTheEndOfARunLeavesTheTemplatesOwnAnnotations(t *testing.T) {
	for template, left := range map[string]int{"": 0, doNotDisruptAnnotation + `: "true"`: 1} {
		p := providerWith(t, poolAnnotated(template))
		for _, key := range []string{"run/joins", "run/joins", "run/never"} {
			_, err := p.Add(t.Context(), key, old)
			require.NoError(t, err)
		}
		claims := p.api.Resource(nodeClaims)
		list, err := claims.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, list.Items, 2)
		require.Equal(t, "true", list.Items[0].GetAnnotations()[doNotDisruptAnnotation])
		list.Items[0].Object["status"] = map[string]any{"nodeName": "new-0"}
		_, err = claims.Update(t.Context(), &list.Items[0], metav1.UpdateOptions{})
		require.NoError(t, err)

		require.NoError(t, p.EndRun(t.Context(), "run"))
		kept, err := listNodeClaims(t.Context(), p.api)
		require.NoError(t, err)
		require.Len(t, kept, 1)
		require.Len(t, kept[0].Annotations, left)
	}
}

func TestAFailedLaunchIsQuoted(t *testing.T) {
	event := `{apiVersion: v1, kind: Event, metadata: {name: e}, reason: InsufficientCapacityError, message: none left, lastTimestamp: "` + time.Now().Format(time.RFC3339) + `"}`
	_, err := providerWith(t, poolAnnotated(""), event).Add(t.Context(), "run/key", old)
	require.ErrorContains(t, err, "InsufficientCapacityError: none left")
}
