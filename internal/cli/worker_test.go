package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/worker"
)

// Kubernetes is unreachable, so each message also shows that the address was bound before any connection.
func TestAWorkerThatCannotServeDoesNotStart(t *testing.T) {
	isolate(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	for _, c := range []struct {
		address, config, want string
		code                  int
	}{
		{"", "", "--api is empty", exitBadInput},
		{"8443", "", "missing port", exitBadInput},
		{"127.0.0.1:0", "api: {certFile: tls.crt}", "set both certFile and keyFile, or neither", exitBadInput},
		{taken.Addr().String(), "", "address already in use", exitFailed},
	} {
		t.Setenv("DECANT_CONFIG", writeFile(t, c.config))
		code, _, errOut := runMain("worker", "--api", c.address)
		require.Equal(t, c.code, code, errOut)
		require.Contains(t, errOut, c.want)
	}
}

// lineCounter is a log writer that counts the lines that contain a text.
type lineCounter struct {
	text  string
	lines atomic.Int32
}

func (c *lineCounter) Write(line []byte) (int, error) {
	if strings.Contains(string(line), c.text) {
		c.lines.Add(1)
	}
	return len(line), nil
}

func TestOnlyAProbedWorkerWaitsForTemporal(t *testing.T) {
	closed := isolate(t)
	kubernetes := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "NodeList"}`)
	}))
	defer kubernetes.Close()
	kubeconfig, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	t.Setenv("KUBECONFIG", writeFile(t, strings.ReplaceAll(string(kubeconfig), "http://"+closed, kubernetes.URL)))
	config, err := worker.LoadConfig()
	require.NoError(t, err)
	attempts := &lineCounter{text: "Waiting for Temporal."}
	logger := slog.New(slog.NewTextHandler(attempts, nil))
	require.ErrorContains(t, runWorker(t.Context(), config, nil, logger), "cannot reach Temporal")

	metrics := httpServices[len(httpServices)-1]
	server, err := metrics.listen("127.0.0.1:0", config, logger)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- runWorker(ctx, config, []listeningService{{metrics, server}}, logger) }()
	require.Eventually(t, func() bool { return attempts.lines.Load() > 1 }, time.Minute, 50*time.Millisecond)
	for path, want := range map[string]string{"/healthz": "ok", "/readyz": "ok", "/metrics": "decant_build_info"} {
		response, err := http.Get(server.URL() + path)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusOK, response.StatusCode, path)
		assert.Contains(t, string(body), want)
		assert.NotContains(t, string(body), "decant_upgrades")
	}
	stop()
	assert.NoError(t, <-ended)
}
