package worker

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheGuardsNamespacesAreNames(t *testing.T) {
	config, err := ParseConfig([]byte("guard: {namespaces: [streaming, shop]}"))
	require.NoError(t, err)
	require.Equal(t, []string{"streaming", "shop"}, config.Guard.Namespaces)
	for _, bad := range []string{`""`, `"*"`, `"a,b"`} {
		_, err := ParseConfig([]byte("guard: {namespaces: [" + bad + "]}"))
		require.ErrorContains(t, err, "guard.namespaces: "+bad)
	}
}
