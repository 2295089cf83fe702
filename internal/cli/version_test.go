package cli

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/version"
)

func TestTheVersionNeedsNoSettings(t *testing.T) {
	isolate(t)
	t.Setenv("DECANT_CONFIG", writeFile(t, "broken: ["))
	code, out, errOut := runMain("version", "-o", "json")
	require.Equal(t, 0, code, errOut)
	require.JSONEq(t, fmt.Sprintf(`{"version": %q, "go": %q, "platform": "%s/%s"}`, version.Get().Version, runtime.Version(), runtime.GOOS, runtime.GOARCH), out)
}

func TestTheVersionNamesItsCommitIfThatIsKnown(t *testing.T) {
	info := version.Info{Version: "v1.2.0", Go: "go1.26.8", Platform: "darwin/arm64"}
	require.Equal(t, "decant v1.2.0 (go1.26.8, darwin/arm64)\n", renderVersion(info))
	info.Commit = "0123456789abcdef0123"
	require.Equal(t, "decant v1.2.0 (commit 0123456789ab, go1.26.8, darwin/arm64)\n", renderVersion(info))
}
