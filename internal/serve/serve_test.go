package serve

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab/pki"
)

const loopback = "127.0.0.1:0"

var discardLogger = slog.New(slog.DiscardHandler)

func listen(t *testing.T, settings Settings) *Server {
	server, err := Listen(loopback, settings, discardLogger)
	require.NoError(t, err)
	return server
}

// run starts the server. stop ends it, and requires that it shuts down without an error.
func run(t *testing.T, server *Server, handler http.HandlerFunc) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- server.Run(ctx, handler)
		close(ended)
	}()
	stop = func() {
		cancel()
		require.NoError(t, <-ended)
	}
	t.Cleanup(stop)
	return stop
}

func issueCertificate(t *testing.T) (*pki.Authority, pki.Pair) {
	authority, err := pki.NewAuthority("test")
	require.NoError(t, err)
	pair, err := authority.IssueServerCert("127.0.0.1")
	require.NoError(t, err)
	return authority, pair
}

func write(t *testing.T, path string, data []byte) {
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func writeKeyPair(t *testing.T, pair pki.Pair) Settings {
	settings := Settings{CertFile: filepath.Join(t.TempDir(), "tls.crt"), KeyFile: filepath.Join(t.TempDir(), "tls.key")}
	write(t, settings.CertFile, pair.Cert)
	write(t, settings.KeyFile, pair.Key)
	return settings
}

func TestACertificateIsReplacedWhileServing(t *testing.T) {
	oldAuthority, oldPair := issueCertificate(t)
	newAuthority, newPair := issueCertificate(t)
	settings := writeKeyPair(t, oldPair)
	server := listen(t, settings)
	run(t, server, http.NotFound)
	handshake := func(authority *pki.Authority) error {
		connection, err := tls.Dial("tcp", strings.TrimPrefix(server.URL(), "https://"), &tls.Config{RootCAs: authority.Pool()})
		if err != nil {
			return err
		}
		return connection.Close()
	}
	require.NoError(t, handshake(oldAuthority))

	write(t, settings.CertFile, newPair.Cert)
	require.NoError(t, handshake(oldAuthority), "the key does not match yet")
	require.NoError(t, os.Remove(settings.KeyFile))
	require.NoError(t, handshake(oldAuthority))
	write(t, settings.KeyFile, newPair.Key)
	require.NoError(t, handshake(newAuthority))
	require.Error(t, handshake(oldAuthority))
}

func TestBadSettingsAreRefusedBeforeAnythingRuns(t *testing.T) {
	_, pair := issueCertificate(t)
	_, other := issueCertificate(t)
	good := writeKeyPair(t, pair)
	for cause, settings := range map[string]Settings{
		"or neither":                        {CertFile: good.CertFile},
		"not both":                          {CertFile: good.CertFile, KeyFile: good.KeyFile, Plaintext: true},
		"no such file":                      {CertFile: good.CertFile, KeyFile: good.KeyFile + ".absent"},
		"are not a certificate and its key": writeKeyPair(t, pki.Pair{Cert: pair.Cert, Key: other.Key}),
	} {
		_, err := Listen(loopback, settings, discardLogger)
		assert.ErrorContains(t, err, cause)
	}
}

func TestPlaintextBeyondLoopbackMustBeAskedFor(t *testing.T) {
	for address, refused := range map[string]bool{"127.0.0.1:80": false, "[::1]:80": false, ":80": true, "0.0.0.0:80": true, "192.0.2.1:80": true} {
		resolved, err := net.ResolveTCPAddr("tcp", address)
		require.NoError(t, err)
		assert.Equal(t, refused, Settings{}.servesForbiddenPlaintext(resolved), address)
		assert.False(t, Settings{Plaintext: true}.servesForbiddenPlaintext(resolved))
		assert.False(t, Settings{CertFile: "tls.crt"}.servesForbiddenPlaintext(resolved))
	}
}

// A long poll stays open throughout, which shows that the read timeout does not end a request that has arrived in full.
func TestAStalledBodyTimesOutAndAWaitEndsWithTheServer(t *testing.T) {
	server := listen(t, Settings{})
	server.readTimeout = time.Second
	waiting, waitEnded, bodyEnded := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	stop := run(t, server, func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); r.Method == http.MethodPost {
			bodyEnded <- err
			return
		}
		close(waiting)
		<-r.Context().Done()
		close(waitEnded)
		fmt.Fprint(w, "the last word")
	})
	send := func(request string) net.Conn {
		connection, err := net.Dial("tcp", strings.TrimPrefix(server.URL(), "http://"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = connection.Close() })
		_, err = io.WriteString(connection, request)
		require.NoError(t, err)
		return connection
	}
	waiter := send("GET / HTTP/1.1\r\nHost: decant\r\n\r\n")
	<-waiting
	send("POST / HTTP/1.1\r\nHost: decant\r\nContent-Length: 2\r\n\r\n{")
	require.ErrorIs(t, <-bodyEnded, os.ErrDeadlineExceeded)
	select {
	case <-waitEnded:
		require.Fail(t, "the read timeout ended the wait")
	default:
	}

	stop()
	answer, err := io.ReadAll(waiter)
	require.NoError(t, err)
	assert.Contains(t, string(answer), "the last word")
}

func TestRunFailsIfItsListenerIsClosed(t *testing.T) {
	server := listen(t, Settings{})
	require.NoError(t, server.Close())
	assert.ErrorContains(t, server.Run(t.Context(), http.NotFoundHandler()), "serving "+server.URL())
}
