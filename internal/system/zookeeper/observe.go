package zookeeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/telemetry"
)

// A healthy follower applies a transaction a moment after its leader does, so a lagging follower is read again.
const (
	maxRereads  = 5
	rereadPause = 100 * time.Millisecond
)

func (e *ensemble) Observe(ctx context.Context) (observed.Cluster, error) {
	// ZooKeeper has no cluster id, so the ensemble's name serves as one.
	id := systemName + ":" + e.config.Ref.String()
	if err := e.config.CheckClusterID(id); err != nil {
		return observed.Cluster{}, err
	}
	pods, err := e.config.BrokerPods(ctx)
	if err != nil {
		return observed.Cluster{}, err
	}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	s := ensembleState{members: lists.Map(pods, func(pod corev1.Pod) *member { return &member{pod: &pod} })}
	e.readStatuses(ctx, s.members)
	if leader := s.leader(); leader != nil {
		for range maxRereads {
			lagging := s.laggingFollowers()
			if len(lagging) == 0 {
				break
			}
			select {
			case <-time.After(rereadPause):
			case <-ctx.Done():
			}
			e.readStatuses(ctx, lagging)
		}
		// If mntr is merely not allowed, the member still counts as the leader. If the member does not answer or no
		// longer serves requests, it may have just stopped, so its status is cleared.
		answer, err := e.send(ctx, leader.pod, "mntr")
		s.counts = parseLeaderCounts(answer)
		if err != nil || strings.Contains(answer, "not currently serving") {
			leader.memberStatus, leader.err = memberStatus{}, err
		}
	}
	if err := ctx.Err(); err != nil {
		return observed.Cluster{}, err
	}
	// An empty Ref.ID means that Decant has never reached this ensemble. If no member answers then, a wrong port or TLS
	// setting is more likely than an outage, so return an error.
	if e.config.Ref.ID == "" && !slices.ContainsFunc(s.members, func(m *member) bool { return m.hasAnswered }) {
		return observed.Cluster{}, fmt.Errorf("no member answers (%s: %w)", s.members[0].pod.Name, s.members[0].err)
	}
	if s.counts.voterCount == nil {
		if s.desiredPods, err = e.countDesiredPods(ctx, pods); err != nil {
			return observed.Cluster{}, err
		}
	}
	voters := s.voters()
	return observed.Cluster{ID: id, Voters: voters, Unhealthy: s.problems(voters)}, nil
}

// countDesiredPods returns how many pods the members' StatefulSets should have. If mntr does not report the number of
// voters, only this count reveals that, for example, the last two of five pods are missing: the remaining three look
// like a complete ensemble.
func (e *ensemble) countDesiredPods(ctx context.Context, pods []corev1.Pod) (total int, _ error) {
	counted := map[string]bool{}
	for i := range pods {
		owner := metav1.GetControllerOf(&pods[i])
		if owner == nil || owner.Kind != "StatefulSet" || counted[owner.Name] {
			continue
		}
		set, err := e.config.Kube.StatefulSet(ctx, pods[i].Namespace, owner.Name)
		if err != nil {
			return 0, err
		}
		counted[owner.Name] = true
		total += int(ptr.Deref(set.Spec.Replicas, 1))
	}
	return total, nil
}

func (e *ensemble) readStatuses(ctx context.Context, members []*member) {
	var group sync.WaitGroup
	for _, m := range members {
		group.Go(func() {
			var answer string
			m.memberStatus = memberStatus{}
			answer, m.err = e.send(ctx, m.pod, "srvr")
			if m.err == nil {
				m.hasAnswered = true
				m.memberStatus, m.err = parseStatus(answer)
			}
		})
	}
	group.Wait()
}

const (
	commandTimeout = 5 * time.Second
	// maxReplyBytes is large because the answer to mntr has several metrics for each top-level znode.
	maxReplyBytes = 16 << 20
)

// These are the modes that srvr reports for a member that serves requests. The mode read-only is left out, because such
// a member is cut off from the others.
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
	span := telemetry.Request{System: "zookeeper", Operation: command, Server: pod.Name}.Start(ctx)
	defer func() { span.End(0, err) }()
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

// memberStatus is a member's answer to srvr.
type memberStatus struct {
	mode string
	// zxid is the id of the last transaction that the member applied. Its upper 32 bits are an epoch, and its lower 32
	// bits are a counter.
	zxid uint64
}

func parseStatus(answer string) (memberStatus, error) {
	values := parseFields(answer, ":")
	digits, isHexadecimal := strings.CutPrefix(values["Zxid"], "0x")
	zxid, err := strconv.ParseUint(digits, 16, 64)
	if err != nil || !isHexadecimal || values["Mode"] == "" {
		firstLine, _, _ := strings.Cut(answer, "\n")
		return memberStatus{}, fmt.Errorf("the member answers %.80q", firstLine)
	}
	return memberStatus{mode: values["Mode"], zxid: zxid}, nil
}

// leaderCounts has two counts from the leader's answer to mntr. A count is nil if it is missing or invalid, or if mntr
// is not allowed.
type leaderCounts struct {
	syncedFollowers *int
	// voterCount is reported from ZooKeeper 3.6 on.
	voterCount *int
}

func parseLeaderCounts(answer string) leaderCounts {
	values := parseFields(answer, "\t")
	parseCount := func(key string, minimum float64) *int {
		// Parse a float, because ZooKeeper's Prometheus metrics provider writes 3 as 3.0.
		if value, err := strconv.ParseFloat(values[key], 64); err == nil && value >= minimum && value <= math.MaxInt16 && value == math.Trunc(value) {
			return new(int(value))
		}
		return nil
	}
	return leaderCounts{syncedFollowers: parseCount("zk_synced_followers", 0), voterCount: parseCount("zk_quorum_size", 1)}
}
