package kafka

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/decant/decant/internal/fence"
)

// serveConfigChanges is a broker that answers metadata requests, and answers each configuration change with alter. It
// closes the connection if alter returns nil.
func serveConfigChanges(conn net.Conn, alter func() kmsg.Response) {
	defer conn.Close()
	for {
		var size uint32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		request := make([]byte, size)
		if _, err := io.ReadFull(conn, request); err != nil {
			return
		}
		key, version, correlation := kmsg.Key(binary.BigEndian.Uint16(request)), int16(binary.BigEndian.Uint16(request[2:])), request[4:8]
		var answer kmsg.Response = &kmsg.MetadataResponse{Brokers: []kmsg.MetadataResponseBroker{{Host: "broker", Port: 1}}}
		if key == kmsg.IncrementalAlterConfigs {
			if answer = alter(); answer == nil {
				return
			}
		}
		body := encodeResponse(answer, version)
		_, _ = conn.Write(append(append(binary.BigEndian.AppendUint32(nil, uint32(len(correlation)+len(body))), correlation...), body...))
	}
}

func TestAWriteIsUnansweredUnlessEveryAttemptWasAnswered(t *testing.T) {
	answer := func(code int16) kmsg.Response {
		return &kmsg.IncrementalAlterConfigsResponse{Resources: []kmsg.IncrementalAlterConfigsResponseResource{{ErrorCode: code, ResourceName: "0"}}}
	}
	for name, c := range map[string]struct {
		tries             []kmsg.Response
		succeeds, doubted bool
	}{
		"it is accepted":           {[]kmsg.Response{answer(0)}, true, false},
		"it is refused":            {[]kmsg.Response{answer(kerr.InvalidConfig.Code)}, false, false},
		"the controller times out": {[]kmsg.Response{answer(kerr.RequestTimedOut.Code)}, false, true},
		"a retry hides a lost one": {[]kmsg.Response{nil, answer(0)}, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			tries := make(chan kmsg.Response, len(c.tries)+1)
			tries <- answer(0)
			for _, try := range c.tries {
				tries <- try
			}
			close(tries)
			ctx, record := fence.New(t.Context(), time.Now)
			// These versions need no handshake, and have the plain header.
			versions := new(kversion.Versions)
			versions.SetMaxKeyVersion(kmsg.Metadata.Int16(), 1)
			versions.SetMaxKeyVersion(kmsg.IncrementalAlterConfigs.Int16(), 0)
			client, err := kgo.NewClient(kgo.MaxVersions(versions), kgo.WithHooks(unansweredHook{ctx}), kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
				ours, theirs := net.Pipe()
				go serveConfigChanges(theirs, func() kmsg.Response { return <-tries })
				return ours, nil
			}))
			require.NoError(t, err)
			defer client.Close()

			alter := func() error {
				return (&cluster{client: &socketClient{client: client}}).alterBroker(ctx, 0, []configChange{{Op: kmsg.IncrementalAlterConfigOpDelete, Name: "rate"}})
			}
			require.NoError(t, alter(), "the client retries only on a connection that has worked")
			err = alter()
			assert.Equal(t, c.succeeds, err == nil, err)
			assert.Equal(t, c.doubted, !record.LastUnanswered().IsZero())
		})
	}
}

func TestAWriteIsUnansweredIfItsCallerStopsWaiting(t *testing.T) {
	ctx, record := fence.New(t.Context(), time.Now)
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	require.NoError(t, recordUnansweredOnTimeout(ctx, nil))
	assert.Zero(t, record.LastUnanswered(), "the answer came first")
	require.Error(t, recordUnansweredOnTimeout(ctx, ctx.Err()))
	assert.NotZero(t, record.LastUnanswered())
}

// timingOutClient answers every election and every change of voters with a timeout.
type timingOutClient struct{ Client }

func (timingOutClient) Request(_ context.Context, request kmsg.Request) (kmsg.Response, error) {
	code := kerr.RequestTimedOut.Code
	return map[kmsg.Key]kmsg.Response{
		kmsg.ElectLeaders:    &kmsg.ElectLeadersResponse{ErrorCode: code},
		kmsg.AddRaftVoter:    &kmsg.AddRaftVoterResponse{ErrorCode: code},
		kmsg.RemoveRaftVoter: &kmsg.RemoveRaftVoterResponse{ErrorCode: code},
	}[kmsg.Key(request.Key())], nil
}

func TestATimedOutElectionOrChangeOfVotersIsUnanswered(t *testing.T) {
	client := timingOutClient{}
	for name, write := range map[string]func(context.Context) error{
		"an election": func(ctx context.Context) error {
			return (&cluster{client: client}).electPreferred(ctx, []*partition{stablePartition(0)})
		},
		"adding a voter":   func(ctx context.Context) error { return addVoter(ctx, client, "", replicaKey{}, nil) },
		"removing a voter": func(ctx context.Context) error { return removeVoter(ctx, client, "", replicaKey{}) },
	} {
		ctx, record := fence.New(t.Context(), time.Now)
		require.ErrorIs(t, write(ctx), kerr.RequestTimedOut, name)
		assert.NotZero(t, record.LastUnanswered(), name)
	}
}
