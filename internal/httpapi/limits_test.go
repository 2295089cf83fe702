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
	run(t, func(t *testing.T, f *fixture) {
		largest := oneNode + strings.Repeat(" ", largestBody-len(oneNode))
		f.send("POST /v1/plans", largest).is(200)
		f.send("POST /v1/plans", "", unread(t, largestBody+1)).refused(413, "512 KiB")
		f.send("POST /v1/plans", largest+" ", func(r *http.Request) { r.ContentLength = -1 }).refused(413, "512 KiB")
	})
}

// The body never comes in full. Only a caller who may send one is waited for.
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
		assert.Equal(t, problemType, response.Header.Get("Content-Type"))
	}
}

func TestEachCallerHasARateOfItsOwn(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for _, calls := range []int{callerBurst, callerRate} {
			for range calls {
				f.send("GET /v1/upgrades", "").is(200)
			}
			f.send("GET /v1/upgrades", "").refused(429, "20 calls a second")
			f.send("GET /v1/upgrades", "", as(readerToken)).is(200)
			time.Sleep(time.Second)
		}
	})
}

func TestBadTokensNeitherFloodKubernetesNorLockGoodOnesOut(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		flood := func(address string) (last reply) {
			for i := range 2 * sourceBurst {
				last = f.send("GET /v1/upgrades", "", as(fmt.Sprint("bad-", address, i)), from(address))
			}
			return last
		}
		f.send("GET /v1/upgrades", "", as("pod-secret")).is(200)
		time.Sleep(time.Hour)
		f.kubernetes.ClearActions()

		flood("[2001:db8::1]").refused(429, "unknown tokens")
		flood("[2001:db8::2]")
		assert.Equal(t, sourceBurst, f.asked("tokenreviews"))
		f.users["new-secret"] = "new"
		f.send("GET /v1/upgrades", "", as("new-secret"), from("192.0.2.1")).is(200)

		for host := range 20 {
			flood(fmt.Sprint("192.0.2.", host))
		}
		assert.Equal(t, strangerBurst, f.asked("tokenreviews"))
		f.send("GET /v1/upgrades", "", as("pod-secret"), from("192.0.2.1")).is(200)
		f.send("GET /v1/upgrades", "", as(operatorToken), from("192.0.2.1")).is(200)
	})
}

func TestOnlySoManyCallsWaitAtOnce(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		const poll = "GET /v1/upgrades/u?wait=2s"
		f.temporal.set("u", nil)
		var open []<-chan reply
		for _, token := range []string{operatorToken, readerToken} {
			for range mostPollsOfOne {
				open = append(open, f.sendAside(poll, as(token)))
			}
			f.send(poll, "", as(token)).refused(429, "wait at once")
		}
		f.send(poll, "", as("pod-secret")).refused(429, "wait at once")
		f.send("GET /v1/upgrades/u", "").is(200)
		for _, answered := range open {
			(<-answered).is(200)
		}
		f.send(poll, "").is(200)
	})
}
