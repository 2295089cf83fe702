package link

import (
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// dialThrough starts a server that calls serve for one connection, and connects to it through the cards from and to.
func dialThrough(t *testing.T, n *Network, from, to string, serve func(net.Conn)) *net.TCPConn {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { server.Close() })
	go func() {
		if conn, err := server.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	relay, err := n.Forward(Route{Listen: "127.0.0.1:0", Target: server.Addr().String(), From: from, To: to})
	require.NoError(t, err)
	t.Cleanup(func() { relay.Close() })
	conn, err := net.Dial("tcp", relay.(net.Listener).Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

func TestTheRelayDeliversEveryByteAndChargesBothCards(t *testing.T) {
	const rate, size, request = 20 << 20, 2 << 20, "fetch"
	n := New()
	n.SetRate(rate)
	response := make([]byte, size)
	rand.Read(response)
	conn := dialThrough(t, n, "follower", "leader", func(conn net.Conn) {
		if got, _ := io.ReadAll(conn); string(got) == request {
			_, _ = conn.Write(response)
		}
	})
	began := time.Now()
	_, err := io.WriteString(conn, request)
	require.NoError(t, err)
	require.NoError(t, conn.CloseWrite())
	got, err := io.ReadAll(conn)
	require.NoError(t, err)

	assert.Equal(t, response, got)
	assert.GreaterOrEqual(t, time.Since(began), time.Second*size/rate-earlyDelivery, "a slow machine can only add to this")
	assert.Equal(t, map[string]Usage{
		"follower": {Sent: int64(len(request)), Received: size},
		"leader":   {Sent: size, Received: int64(len(request))},
	}, n.Usage())
}

func TestAServerLearnsThatItsCallerIsGone(t *testing.T) {
	failed := make(chan error)
	conn := dialThrough(t, New(), "", "leader", func(conn net.Conn) {
		_, err := io.Copy(conn, rand.Reader)
		failed <- err
	})
	require.NoError(t, conn.Close())
	assert.Error(t, <-failed)
}
