package controlplane

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResetIsPossibleOnlyIfKeysWereJustAdded(t *testing.T) {
	const (
		namespace = "/registry/namespaces/default"
		lease     = "/registry/leases/kube-system/apiserver-abc"
		pod       = "/registry/pods/default/web"
		webhook   = "/registry/validatingwebhookconfigurations/guard"
		kind      = "/registry/apiextensions.k8s.io/customresourcedefinitions/kafkas.kafka.strimzi.io"
	)
	initial := revisions{namespace: "2", lease: "3"}
	added, err := addedKeys(initial, revisions{namespace: "2", lease: "9", pod: "5"})
	require.NoError(t, err)
	assert.Equal(t, []string{pod}, added)

	for name, c := range map[string]struct {
		now   revisions
		cause string
	}{
		"an object was edited":  {revisions{namespace: "7", lease: "3"}, namespace},
		"an object was deleted": {revisions{lease: "3"}, namespace},
		"a webhook was added":   {revisions{namespace: "2", lease: "3", webhook: "5"}, webhook},
		"a kind was added":      {revisions{namespace: "2", lease: "3", kind: "5"}, kind},
	} {
		_, err := addedKeys(initial, c.now)
		assert.ErrorContains(t, err, c.cause, name)
	}
}
