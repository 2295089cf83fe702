package lab

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/test/lab/audit"
)

// Audit returns one report for all of the lab's clusters. It covers everything since the lab started.
func (l *Lab) Audit(ctx context.Context) (audit.Report, error) {
	total := audit.Report{Violations: []audit.Violation{}}
	for _, c := range l.clusters {
		report, err := c.auditor.Audit(ctx)
		if err != nil {
			return audit.Report{}, err
		}
		if c.namespace != Namespace {
			for i, violation := range report.Violations {
				report.Violations[i].Message = "in " + c.namespace + ", " + violation.Message
			}
		}
		total.Add(report)
	}
	return total, nil
}

// ProduceLatency summarizes the latency of the writes to Kafka that began between the two times, and in one of the
// given phases if any is given. Those are the writes of Options.Traffic, or else the auditor's own. It returns the zero
// value in a lab without Kafka.
func (l *Lab) ProduceLatency(from, to time.Time, phases ...audit.Phase) audit.Latency {
	if l.Kafka == nil {
		return audit.Latency{}
	}
	return l.kafkaAuditor().Latency(from, to, phases...)
}

// AwaitWrites waits for the writes to Kafka that are in flight, so that ProduceLatency is complete up to now.
func (l *Lab) AwaitWrites(ctx context.Context) error {
	if l.Kafka == nil {
		return nil
	}
	return l.kafkaAuditor().AwaitWrites(ctx)
}

// ReplicaCounts returns the number of replicas of each running broker in the namespace streaming, by broker id.
func (l *Lab) ReplicaCounts() map[int]int {
	counts := map[int]int{}
	for _, c := range l.clusters {
		if c.namespace == Namespace {
			maps.Copy(counts, c.auditor.ReplicaCounts())
		}
	}
	return counts
}

// Timeline returns what the Kafka cluster has been doing since the lab started. It returns nil in a lab without Kafka.
func (l *Lab) Timeline() audit.Timeline {
	if l.Kafka == nil {
		return nil
	}
	return l.kafkaAuditor().Timeline()
}

func (l *Lab) kafkaAuditor() *audit.Auditor {
	return l.clusters[slices.IndexFunc(l.clusters, func(c *cluster) bool { return c.traffic != nil })].auditor
}

func (l *Lab) createAuditors() {
	for _, c := range l.clusters {
		c.auditor = audit.New(l.Client, c.observer, c.traffic)
		if c.quorum != nil {
			c.auditor.Quorum = c.quorum
		}
		c.auditor.OutsideClient = c.outsideClient
	}
}

func (l *Lab) notifyAuditorsOfErase(folder string) {
	for _, c := range l.clusters {
		c.auditor.BeforeErase(context.Background(), folder)
	}
}

func (l *Lab) startAuditors(ctx context.Context) error {
	for _, c := range l.clusters {
		if c.quorum != nil {
			if err := await(ctx, func() error { return c.quorum.Start(ctx) }); err != nil {
				return err
			}
		}
		if c.traffic != nil {
			if err := c.traffic.Start(ctx); err != nil {
				return err
			}
			l.runInBackground(c.traffic.Run)
		}
		if c.outsideClient != nil {
			if err := c.outsideClient.Start(ctx); err != nil {
				return err
			}
			l.runInBackground(c.outsideClient.Run)
		}
		if err := c.auditor.Start(ctx, l.informers.Core().V1().PersistentVolumeClaims().Informer()); err != nil {
			return err
		}
		l.runInBackground(c.auditor.Run)
	}
	return nil
}
