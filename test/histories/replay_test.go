package histories

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func savedFiles(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("*/*" + extension)
	require.NoError(t, err)
	return paths
}

func TestSavedHistoriesReplay(t *testing.T) {
	for _, path := range savedFiles(t) {
		t.Run(path, func(t *testing.T) {
			run, err := load(path)
			require.NoError(t, err)
			require.NotEmpty(t, run)
			for _, history := range run {
				assert.NoError(t, checkScrubbed(history, nil))
				assert.NoError(t, Replay(history), "this change would break a running upgrade: put the change behind workflow.GetVersion")
			}
		})
	}
}
