package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
)

// The rows that measure one move have three brokers. They move every replica of the first broker to a fourth.
const (
	moveBrokers                = 3
	sourceBroker, targetBroker = 0, moveBrokers
)

var (
	targetPod = fmt.Sprintf("%s-%d", lab.BrokerSet, targetBroker)

	errMoveEnded = errors.New("the move has ended")
	// errSeenEnough is what a script returns to end the measurement before the move has ended.
	errSeenEnough = errors.New("the rest of the move is not needed")
)

// mover adds the target broker, and moves the source broker's replicas to it. It may go on afterwards, until ctx ends.
type mover struct {
	name string
	run  upgrader
}

// decantMover upgrades the source broker's node with a default request. Its first move is the one that is measured.
var decantMover = mover{"Decant", decant("--nodes", "old-0")}

// kafkaMover submits all reassignments at once, as kafka-reassign-partitions does. A throttle of zero means none.
func kafkaMover(throttle lab.Rate) mover {
	name := "Kafka, unthrottled"
	if throttle > 0 {
		name = fmt.Sprintf("Kafka, throttled to %s/s", throttle)
	}
	return mover{name, func(ctx context.Context, tb *testbed) error {
		client, err := tb.KafkaClient()
		if err != nil {
			return err
		}
		defer client.Close()
		r := runbookRun{testbed: tb, client: client, admin: kadm.NewClient(client), throttle: int64(throttle)}
		for id := range int32(targetBroker + 1) {
			r.brokers = append(r.brokers, id)
		}
		if err := tb.addTargetBroker(ctx); err != nil {
			return err
		}
		return r.reassign(ctx, func(target assignment) { target.moveAllTo(r.brokers[sourceBroker+1:]) })
	}}
}

func (tb *testbed) addTargetBroker(ctx context.Context) error {
	if err := tb.kubectl(ctx, "scale", "statefulset", lab.BrokerSet, "--namespace", lab.Namespace, fmt.Sprint("--replicas=", moveBrokers+1)); err != nil {
		return err
	}
	return tb.await(ctx, func() error {
		pod, err := tb.Client.CoreV1().Pods(lab.Namespace).Get(ctx, targetPod, metav1.GetOptions{})
		if err == nil && !podReady(pod) {
			return fmt.Errorf("pod %s is not ready", targetPod)
		}
		return err
	})
}

// move is the measurement of one move. It lasts from when the target broker is assigned its first replica until the
// source broker has none, as the brokers' metadata shows.
type move struct {
	measurement
	copying    audit.Latency // the writes during the move, without those around changes of leader
	cpu        time.Duration // the processor time that the lab and Decant used during the move
	receivedAt float64       // the bytes per second that the target broker's card received
}

// copyRate returns the source broker's size divided by the move's time. Writes that arrive during the move have to be
// copied too, but do not count.
func (m move) copyRate() float64 { return float64(m.storedBefore) / moveBrokers / m.elapsed.Seconds() }

// script changes the lab during a move. It starts when the move begins, and its context ends with the move.
type script func(context.Context, *testbed) error

// measureMove measures one move in a fresh lab. The script may be nil.
func (b *bench) measureMove(ctx context.Context, m mover, work workload, during script) (result move, err error) {
	work.options.Brokers, work.options.SpareNodes, work.options.NoThrottle, work.defaultThrottle = moveBrokers, 1, true, true
	result.measurement, err = b.measure(ctx, m.name, work, func(ctx context.Context, tb *testbed) error {
		watch, err := b.newMoveWatch(tb)
		if err != nil {
			return err
		}
		defer watch.client.Close()
		if err := watch.run(ctx, m, during); err != nil {
			return err
		}
		first, last := watch.first, watch.last
		tb.began, tb.ended = first.at, last.at // the mover has timed more than the move
		if err := tb.AwaitWrites(ctx); err != nil {
			return err
		}
		result.copying, result.cpu = tb.ProduceLatency(first.at, last.at, audit.Moving), last.cpu-first.cpu
		result.receivedAt = float64(last.links[targetPod].Received-first.links[targetPod].Received) / last.at.Sub(first.at).Seconds()
		return nil
	})
	return result, err
}

// moveWatch follows a move through the brokers' metadata, without asking whoever makes the move.
type moveWatch struct {
	*testbed
	client         *kgo.Client
	trace          bool
	replicasToMove int
	first, last    usage
}

func (b *bench) newMoveWatch(tb *testbed) (*moveWatch, error) {
	client, err := kgo.NewClient(tb.Kafka.ObserverOptions()...)
	return &moveWatch{testbed: tb, client: client, trace: b.trace}, err
}

// run runs the mover until the move has ended.
func (w *moveWatch) run(ctx context.Context, m mover, during script) error {
	counts, err := w.replicaCounts(ctx)
	if err != nil {
		return err
	}
	w.replicasToMove = counts[sourceBroker]
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		runtime.LockOSThread() // a program that the mover starts is killed when this thread exits
		defer runtime.UnlockOSThread()
		return m.run(ctx, w.testbed)
	})
	tasks.Go(func() error {
		if err := w.awaitReplicas(ctx, func(on map[int32]int) bool { return on[targetBroker] > 0 }); err != nil {
			return err
		}
		w.first = w.usage()
		defer func() { w.last = w.usage() }()
		if during != nil {
			tasks.Go(func() error { return during(ctx, w.testbed) })
		}
		if w.trace {
			tasks.Go(func() error {
				w.printTrace(ctx)
				return nil
			})
		}
		if err := w.awaitReplicas(ctx, func(on map[int32]int) bool { return on[sourceBroker] == 0 }); err != nil {
			return err
		}
		return errMoveEnded
	})
	if err := tasks.Wait(); !errors.Is(err, errMoveEnded) && !errors.Is(err, errSeenEnough) {
		return err
	}
	return nil
}

// awaitReplicas waits until the brokers' numbers of replicas satisfy a condition.
func (w *moveWatch) awaitReplicas(ctx context.Context, done func(map[int32]int) bool) error {
	return lab.Await(ctx, baselinePollInterval, func() error {
		counts, err := w.replicaCounts(ctx)
		if err == nil && !done(counts) {
			return fmt.Errorf("the brokers have these numbers of replicas: %v", counts)
		}
		return err
	})
}

// replicaCounts returns the number of replicas that are assigned to each broker.
func (w *moveWatch) replicaCounts(ctx context.Context) (map[int32]int, error) {
	// A broker that stays is asked, because the metadata of the new broker may be incomplete.
	current, _, err := readMetadata(ctx, w.client.Broker(sourceBroker+1))
	if err == nil && len(current) == 0 {
		err = errors.New("the metadata has no topics")
	}
	counts := map[int32]int{}
	for topic := range current {
		for _, broker := range []int32{sourceBroker, targetBroker} {
			counts[broker] += current.replicaCount(topic, broker)
		}
	}
	return counts, err
}
