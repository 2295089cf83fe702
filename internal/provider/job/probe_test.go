package job_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
)

func TestAProbeOnlyListsJobs(t *testing.T) {
	f := newFixture(t)
	_, err := f.Probe(t.Context())
	require.NoError(t, err)
	require.Len(t, f.client.Actions(), 1)
	require.True(t, f.client.Actions()[0].Matches("list", "jobs"))

	f.client.PrependReactor("list", "jobs", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("forbidden") })
	_, err = f.Probe(t.Context())
	require.EqualError(t, err, "listing the Jobs in namespace ops: forbidden")
}
