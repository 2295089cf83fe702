package zookeeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/telemetry"
)

const (
	commandTimeout = 5 * time.Second
	// maxReplyBytes is large because mntr lists several figures for each top-level path.
	maxReplyBytes = 16 << 20
)

// These are the modes of a member that serves. A read-only member is cut off from the others, and has none of these
// modes.
const (
	modeLeader     = "leader"
	modeFollower   = "follower"
	modeObserver   = "observer"
	modeStandalone = "standalone"
)

// send sends a four-letter command, and returns the complete lines of the answer.
func (e *ensemble) send(ctx context.Context, pod *corev1.Pod, command string) (_ string, err error) {
	if !system.IsRunning(pod) {
		return "", errors.New("the pod is not running")
	}
	pending := telemetry.Request{System: "zookeeper", Operation: command, Server: pod.Name}.Start(ctx)
	defer func() { pending.End(0, err) }()
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	raw, err := e.config.Kube.Dial(ctx, pod, e.port(pod))
	if err != nil {
		return "", err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn := raw
	if e.tls != nil {
		tlsConfig := e.tls.Clone()
		tlsConfig.ServerName = cmp.Or(tlsConfig.ServerName, system.DNSName(pod))
		conn = tls.Client(raw, tlsConfig)
	}
	if _, err := io.WriteString(conn, command); err != nil {
		return "", cmp.Or(ctx.Err(), err)
	}
	// The server may end even a complete answer with a connection reset, so a read error matters only if no line
	// arrived.
	content, err := io.ReadAll(io.LimitReader(conn, maxReplyBytes))
	if lines := string(content[:strings.LastIndexByte(string(content), '\n')+1]); lines != "" {
		return lines, nil
	}
	return "", cmp.Or(ctx.Err(), err, errors.New("the answer is empty, so the port may expect TLS"))
}

func parseFields(answer, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(answer) {
		if key, value, ok := strings.Cut(line, separator); ok {
			values[key] = strings.TrimSpace(value)
		}
	}
	return values
}

// status is a member's answer to srvr.
type status struct {
	mode string
	// zxid is the last transaction applied: an epoch in the upper half, a counter in the lower.
	zxid uint64
}

func parseStatus(answer string) (status, error) {
	values := parseFields(answer, ":")
	digits, hexadecimal := strings.CutPrefix(values["Zxid"], "0x")
	zxid, err := strconv.ParseUint(digits, 16, 64)
	if err != nil || !hexadecimal || values["Mode"] == "" {
		first, _, _ := strings.Cut(answer, "\n")
		return status{}, fmt.Errorf("the member answers %.80q", first)
	}
	return status{mode: values["Mode"], zxid: zxid}, nil
}

// leaderCounts has figures from the leader's answer to mntr. A figure is nil if it is missing or invalid, or if mntr is
// refused.
type leaderCounts struct {
	syncedFollowers *int
	// voters is reported from ZooKeeper 3.6 on.
	voters *int
}

func parseLeaderCounts(answer string) leaderCounts {
	values := parseFields(answer, "\t")
	parseCount := func(key string, minimum float64) *int {
		// The Prometheus metrics provider writes every figure as a decimal.
		if value, err := strconv.ParseFloat(values[key], 64); err == nil && value >= minimum && value <= math.MaxInt16 && value == math.Trunc(value) {
			return new(int(value))
		}
		return nil
	}
	return leaderCounts{syncedFollowers: parseCount("zk_synced_followers", 0), voters: parseCount("zk_quorum_size", 1)}
}
