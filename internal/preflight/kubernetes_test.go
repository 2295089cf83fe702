package preflight_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/upgrade"
)

func TestOnlyAKubernetesThatIsTooOldBlocks(t *testing.T) {
	for running, blocks := range map[string]bool{
		"v1.26.15-eks-db838b0": true, "v1.9.0": true, "v1.27.0-gke.100": false, "v1.29.4+k3s1": false, "v1.40.0": false, "v0.0.0-master+$Format:%H$": false, "": false,
	} {
		if blockers := preflight.CheckKubernetes(running); assert.Equal(t, blocks, len(blockers) > 0, running) && blocks {
			plantest.Case{WantReason: upgrade.ReasonUnsupportedVersion, WantText: "needs 1.27 or later"}.Check(t, blockers)
		}
	}
	for file, text := range map[string]string{"deploy/helm/decant/Chart.yaml": `">=%s.0-0"`, "docs/start/install.md": "| Kubernetes | %s |"} {
		content, err := os.ReadFile("../../" + file)
		require.NoError(t, err)
		assert.Contains(t, string(content), fmt.Sprintf(text, preflight.OldestKubernetes))
	}
}
