package cli

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/version"
)

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// isolate points every setting at a closed loopback port, so that no test finds the developer's own cluster.
func isolate(t *testing.T) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address = listener.Addr().String()
	require.NoError(t, listener.Close())
	t.Setenv("KUBECONFIG", writeFile(t, fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: closed
contexts: [{name: closed, context: {cluster: closed}}]
clusters: [{name: closed, cluster: {server: "http://%s"}}]
`, address)))
	t.Setenv("TEMPORAL_ADDRESS", address)
	t.Setenv("TEMPORAL_CONFIG_FILE", writeFile(t, ""))
	t.Setenv("DECANT_CONFIG", "")
	return address
}

func runMain(arguments ...string) (code int, out, errOut string) {
	var stdout, stderr strings.Builder
	code = Main(arguments, strings.NewReader(""), &stdout, &stderr)
	return code, stdout.String(), stderr.String()
}

// No server is reachable, so exit code 2 also shows that the input was validated before any connection.
func TestBadInputExitsWith2AndNamesItsCause(t *testing.T) {
	isolate(t)
	isBadAddress := writeFile(t, "nodes: [old-0]\ndryrun: true\n")
	for name, c := range map[string]struct {
		arguments []string
		want      string
	}{
		"unknown command":          {[]string{"upgrad3"}, `unknown command "upgrad3"`},
		"misspelt flag":            {[]string{"upgrade", "-y", "--nodes=old-0", "--dryrun"}, "unknown flag: --dryrun"},
		"misspelt field in a file": {[]string{"upgrade", "-y", "-f", isBadAddress}, `did you mean "dryRun"?`},
		"missing file":             {[]string{"plan", "-f", isBadAddress + ".absent"}, "cannot read the request"},
		"empty standard input":     {[]string{"plan", "-f", "-"}, "it is empty"},
		"no targets":               {[]string{"upgrade", "-y"}, "nodes and selector are both empty"},
		"empty selector":           {[]string{"upgrade", "-y", "--selector="}, `--selector" flag: the value is empty`},
		"two files":                {[]string{"upgrade", "-y", "-f", isBadAddress, "-f", isBadAddress}, "given twice"},
		"nodes without a comma":    {[]string{"plan", "--nodes", "old-0", "old-1"}, `"old-1"`},
		"bare number for settle":   {[]string{"plan", "--nodes=old-0", "--settle=30"}, "30 has no unit"},
		"bare number for throttle": {[]string{"plan", "--nodes=old-0", "--throttle=100"}, "with a unit"},
		"expect without a value":   {[]string{"plan", "--nodes=old-0", "--expect=v1.35"}, "is not a KEY=VALUE pair"},
		"expect given twice":       {[]string{"plan", "--nodes=old-0", "--expect=osImage=a,osImage=b"}, "is repeated"},
		"misspelt expect":          {[]string{"plan", "--nodes=old-0", "--expect=kubeletVersoin=v1.35"}, "kubeletVersoin"},
		"empty expect":             {[]string{"plan", "--nodes=old-0", "--expect="}, "expect is empty"},
		"empty window":             {[]string{"plan", "--nodes=old-0", "--windows=", "--time-zone=UTC"}, "window"},
		"malformed window":         {[]string{"plan", "--nodes=old-0", "--windows=nightly", "--time-zone=UTC"}, "nightly"},
		"unknown output":           {[]string{"list", "-o", "yaml"}, "neither text nor json"},
		"missing id":               {[]string{"abort"}, "run `decant list` to see the ids"},
		"detached local worker":    {[]string{"upgrade", "--nodes=old-0", "--local", "--detach"}, "--detach cannot be combined with --local"},
		"state without --local":    {[]string{"list", "--state-dir", t.TempDir()}, "--state-dir requires --local"},
	} {
		t.Run(name, func(t *testing.T) {
			code, out, errOut := runMain(c.arguments...)
			require.Equal(t, 2, code, errOut)
			require.Contains(t, errOut, c.want)
			require.Empty(t, out)
		})
	}
}

func TestABadConfigurationExitsWith2(t *testing.T) {
	isolate(t)
	t.Setenv("DECANT_CONFIG", writeFile(t, "stallAfter: 300"))
	code, _, errOut := runMain("worker")
	require.Equal(t, 2, code)
	require.Contains(t, errOut, "stallAfter: 300 has no unit")
}

func TestAnUnreachableServerExitsWith1AndSaysWhatToCheck(t *testing.T) {
	address := isolate(t)
	for setting, arguments := range map[string][]string{
		"KUBECONFIG":       {"plan", "--nodes=old-0", "-o", "json"},
		"TEMPORAL_ADDRESS": {"status", "upgrade-1", "-o", "json"},
	} {
		code, out, errOut := runMain(arguments...)
		require.Equal(t, 1, code, errOut)
		require.Contains(t, errOut, "check "+setting)
		require.Contains(t, errOut, address)
		require.Empty(t, out)
	}
}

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
