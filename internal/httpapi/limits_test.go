package httpapi

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALargeBodyIsRefusedUnread(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		largest := oneNode + strings.Repeat(" ", maxBodyBytes-len(oneNode))
		f.send("POST /v1/plans", largest).requireStatus(200)
		f.send("POST /v1/plans", "", withUnreadableBody(t, maxBodyBytes+1)).requireProblem(413, "512 KiB")
		f.send("POST /v1/plans", largest+" ", func(r *http.Request) { r.ContentLength = -1 }).requireProblem(413, "512 KiB")
	})
}

// The body never arrives in full. The server waits for it only if the caller is authorized.
func TestABodyThatStallsIsRefused(t *testing.T) {
	for token, c := range map[string]struct {
		readTimeout time.Duration
		want        int
	}{operatorToken: {time.Second, 408}, readerToken: {0, 403}} {
		server := httptest.NewUnstartedServer(newFixture(t).handler)
		server.Config.ReadTimeout = c.readTimeout
		server.Start()
		t.Cleanup(server.Close)
		connection, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = connection.Close() })
		_, err = fmt.Fprintf(connection, "POST /v1/upgrades HTTP/1.1\r\nHost: decant\r\nAuthorization: Bearer %s\r\nContent-Length: 20\r\n\r\n{", token)
		require.NoError(t, err)
		response, err := http.ReadResponse(bufio.NewReader(connection), nil)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, c.want, response.StatusCode)
		assert.Equal(t, problemContentType, response.Header.Get("Content-Type"))
	}
}

func TestEachCallerHasItsOwnRateLimit(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		for _, calls := range []int{callerBurst, callerRate} {
			for range calls {
				f.send("GET /v1/upgrades", "").requireStatus(200)
			}
			f.send("GET /v1/upgrades", "").requireProblem(429, "20 calls a second")
			f.send("GET /v1/upgrades", "", withToken(readerToken)).requireStatus(200)
			time.Sleep(time.Second)
		}
	})
}

func TestBadTokensNeitherFloodKubernetesNorLockGoodOnesOut(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		flood := func(address string) (last reply) {
			for i := range 2 * sourceBurst {
				last = f.send("GET /v1/upgrades", "", withToken(fmt.Sprint("bad-", address, i)), fromAddress(address))
			}
			return last
		}
		f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(200)
		time.Sleep(time.Hour)
		f.kubernetes.ClearActions()

		flood("[2001:db8::1]").requireProblem(429, "unknown tokens")
		flood("[2001:db8::2]")
		assert.Equal(t, sourceBurst, f.countRequests("tokenreviews"))
		f.users["new-secret"] = "new"
		f.send("GET /v1/upgrades", "", withToken("new-secret"), fromAddress("192.0.2.1")).requireStatus(200)

		for host := range 20 {
			flood(fmt.Sprint("192.0.2.", host))
		}
		assert.Equal(t, unknownTokenBurst, f.countRequests("tokenreviews"))
		f.send("GET /v1/upgrades", "", withToken("pod-secret"), fromAddress("192.0.2.1")).requireStatus(200)
		f.send("GET /v1/upgrades", "", withToken(operatorToken), fromAddress("192.0.2.1")).requireStatus(200)
	})
}

func TestConcurrentLongPollsAreLimited(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		const poll = "GET /v1/upgrades/u?wait=2s"
		f.temporal.set("u", nil)
		var open []<-chan reply
		for _, token := range []string{operatorToken, readerToken} {
			for range maxLongPollsPerCaller {
				open = append(open, f.sendAsync(poll, withToken(token)))
			}
			f.send(poll, "", withToken(token)).requireProblem(429, "wait at once")
		}
		f.send(poll, "", withToken("pod-secret")).requireProblem(429, "wait at once")
		f.send("GET /v1/upgrades/u", "").requireStatus(200)
		for _, answered := range open {
			(<-answered).requireStatus(200)
		}
		f.send(poll, "").requireStatus(200)
	})
}
