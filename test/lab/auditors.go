package lab

import (
	"context"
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

// ProduceLatency summarizes the latency of the auditor's writes to Kafka that began between the two times. It returns
// the zero value in a lab without Kafka.
func (l *Lab) ProduceLatency(from, to time.Time) audit.Latency {
	for _, c := range l.clusters {
		if c.traffic != nil {
			return c.traffic.Latency(from, to)
		}
	}
	return audit.Latency{}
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
