package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// One import of a Kubernetes or cloud client can add tens of megabytes. The test is in this package because it measures
// the stripped program that the end-to-end tests build anyway.
func TestStrippedProgramIsAtMost75MB(t *testing.T) {
	info, err := os.Stat(program)
	require.NoError(t, err)
	require.LessOrEqual(t, info.Size(), int64(75_000_000), "to see what grew, run: go build ./cmd/decant && go tool nm -size -sort size decant")
}
