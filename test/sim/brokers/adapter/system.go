// Package adapter puts simulated clusters behind quorum.System. It reasons as the real adapters
// do, and reaches a cluster only through a wire.Line, so that faults can come between its requests.
package adapter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/doubt"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/wire"
)

// Systems returns the systems "redpanda" and "kafka", which know the given clusters.
func Systems(line wire.Line, clusters ...*brokers.Cluster) []quorum.System {
	return []quorum.System{system{brokers.Redpanda, line, clusters}, system{brokers.Kafka, line, clusters}}
}

type system struct {
	kind     brokers.Kind
	line     wire.Line
	clusters []*brokers.Cluster
}

func (s system) Name() string { return string(s.kind) }

func (s system) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels[brokers.ClusterLabel], pod.Labels[brokers.KindLabel] == string(s.kind)
}

func (s system) Connect(ctx context.Context, site quorum.Site) (quorum.Cluster, error) {
	i := slices.IndexFunc(s.clusters, func(c *brokers.Cluster) bool {
		return c.Kind == s.kind && c.Namespace == site.Ref.Namespace && c.Name == site.Ref.Name
	})
	if i < 0 {
		return nil, fmt.Errorf("no %s cluster %s is simulated", s.kind, site.Ref)
	}
	pods, err := site.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	l := link{site: site, line: s.line, truth: s.clusters[i], id: s.clusters[i].ID()}
	if s.kind == brokers.Redpanda {
		return &redpanda{link: l}, nil
	}
	if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return quorum.Running(&pod) }) {
		return nil, errors.New("none of its broker pods is running")
	}
	return &kafka{l}, nil
}

// link is a connection to one cluster.
type link struct {
	site quorum.Site
	line wire.Line
	id   string
	// truth may be touched only while a request is served.
	truth *brokers.Cluster
}

func (link) Close() {}

// Reseat has nothing to do: the simulated voters are static.
func (link) Reseat(context.Context, plan.Voter) (quorum.Readiness, error) {
	return quorum.Readiness{}, nil
}

// target is whom a request goes to.
type target struct {
	name string
	dial func(*brokers.Cluster) (*brokers.Process, error)
}

var anyBroker = target{"any broker", (*brokers.Cluster).DialAny}

func broker(id int32) target {
	return target{brokerName(id), func(c *brokers.Cluster) (*brokers.Process, error) { return c.DialBroker(id) }}
}

func inPod(name string) target {
	return target{name, func(c *brokers.Cluster) (*brokers.Process, error) { return c.Dial(name) }}
}

func brokerName(id int32) string { return "broker " + strconv.Itoa(int(id)) }

func (l link) send(ctx context.Context, to target, request wire.Request, serve func(*brokers.Process, time.Duration) error) error {
	request.To, request.Subject = wire.Brokers, request.Subject+" of "+l.site.Ref.String()+" at "+to.name
	err := l.line(ctx, request, func(lag time.Duration) error {
		process, err := to.dial(l.truth)
		if err != nil {
			return err
		}
		if err := l.site.CheckID(l.id); err != nil {
			return err
		}
		return serve(process, lag)
	})
	if err != nil {
		return fmt.Errorf("%s %s: %w", request.Verb, request.Subject, err)
	}
	return nil
}

// ask is one read. Its answer is dropped unless the line delivers it.
func ask[T any](ctx context.Context, l link, to target, subject string, answer func(*brokers.Process, time.Duration) (T, error)) (T, error) {
	var found, nothing T
	err := l.send(ctx, to, wire.Request{Verb: "read", Subject: subject}, func(p *brokers.Process, lag time.Duration) (err error) {
		found, err = answer(p, lag)
		return err
	})
	if err != nil {
		return nothing, err
	}
	return found, nil
}

// tell is one write.
func (l link) tell(ctx context.Context, to target, verb brokers.Verb, subject string, write func() error) error {
	request := wire.Request{Verb: string(verb), Subject: subject, Writes: true}
	err := l.send(ctx, to, request, func(*brokers.Process, time.Duration) error { return write() })
	if errors.Is(err, wire.ErrUnanswered) || err != nil && ctx.Err() != nil {
		doubt.Raise(ctx)
	}
	return err
}

// metadata reads one broker's own copy.
func (l link) metadata(ctx context.Context, from target) (*brokers.Metadata, error) {
	return ask(ctx, l, from, "metadata", func(p *brokers.Process, lag time.Duration) (*brokers.Metadata, error) { return p.Metadata(lag), nil })
}

func (l link) identify(ctx context.Context, pod string) (plan.Identity, error) {
	return ask(ctx, l, inPod(pod), "identity", func(p *brokers.Process, lag time.Duration) (plan.Identity, error) {
		identity := plan.Identity{ClusterID: l.id, BrokerID: p.ID(), DataDirs: []string{brokers.DataDir}}
		if l.truth.Kind == brokers.Redpanda {
			return identity, nil
		}
		if !p.Metadata(lag).Alive(p.ID()) {
			return identity, errors.New("no unfenced broker advertises its address")
		}
		if !l.truth.HasMajority() {
			return identity, brokers.ErrNoController
		}
		identity.DiskID = p.DiskID()
		return identity, nil
	})
}

// Identify asks one pod who it is.
func (l link) Identify(ctx context.Context, pod *corev1.Pod) (plan.Identity, error) {
	return l.identify(ctx, pod.Name)
}

// podNamed returns nil if there is none. A simulated broker's address is the name of its pod.
func podNamed(pods []corev1.Pod, name string) *corev1.Pod {
	for i := range pods {
		if pods[i].Name == name {
			return &pods[i]
		}
	}
	return nil
}

// nameIfAmong is the name, or "" if no pod has it.
func nameIfAmong(pods []corev1.Pod, name string) string {
	if podNamed(pods, name) == nil {
		return ""
	}
	return name
}

func pending(format string, args ...any) (quorum.Readiness, error) {
	return quorum.Readiness{Pending: fmt.Sprintf(format, args...)}, nil
}

// ignore drops an error that is one of the expected ones.
func ignore(err error, expected ...error) error {
	if slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }) {
		return nil
	}
	return err
}

func without(ids []int32, unwanted ...int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(unwanted, id) })
}

func liveIDs(metadata *brokers.Metadata) []int32 {
	var ids []int32
	for _, m := range metadata.Members {
		if m.Alive {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// find returns nil if the metadata lacks the partition.
func find(metadata *brokers.Metadata, id brokers.PartitionID) *brokers.Partition {
	for i := range metadata.Partitions {
		if metadata.Partitions[i].PartitionID == id {
			return &metadata.Partitions[i]
		}
	}
	return nil
}

// problems words what is wrong, as both systems' adapters do.
func problems(down, leaderless, lagging []string) []string {
	var found []string
	for i, names := range [][]string{down, leaderless, lagging} {
		if len(names) > 0 {
			found = append(found, [...]string{"brokers down: ", "no leader for ", "under-replicated: "}[i]+plan.Enumerate(names))
		}
	}
	return found
}
