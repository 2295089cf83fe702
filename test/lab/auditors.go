package lab

import (
	"context"
	"time"

	"github.com/decant/decant/test/lab/audit"
)

// Audit returns one report for all of the lab's clusters. It covers everything since the lab started.
func (l *Lab) Audit(ctx context.Context) (audit.Report, error) {
	total := audit.Report{Violations: []audit.Violation{}}
	for _, s := range l.systems {
		report, err := s.auditor.Audit(ctx)
		if err != nil {
			return audit.Report{}, err
		}
		if s.namespace != Namespace {
			for i, violation := range report.Violations {
				report.Violations[i].Message = "in " + s.namespace + ", " + violation.Message
			}
		}
		total.Add(report)
	}
	return total, nil
}

// ProduceLatency summarizes the auditor's writes to Kafka that began between from and to. It returns the zero value in
// a lab without Kafka.
func (l *Lab) ProduceLatency(from, to time.Time) audit.Latency {
	for _, s := range l.systems {
		if s.traffic != nil {
			return s.traffic.Latency(from, to)
		}
	}
	return audit.Latency{}
}

func (l *Lab) createAuditors() {
	for _, s := range l.systems {
		s.auditor = audit.New(l.Client, s.observer, s.traffic)
		if s.quorum != nil {
			s.auditor.Quorum = s.quorum
		}
		s.auditor.OutsideClient = s.outsideClient
	}
}

func (l *Lab) notifyAuditorsOfErase(folder string) {
	for _, s := range l.systems {
		s.auditor.BeforeErase(context.Background(), folder)
	}
}

func (l *Lab) startAuditors(ctx context.Context) error {
	for _, s := range l.systems {
		if s.quorum != nil {
			if err := await(ctx, func() error { return s.quorum.Start(ctx) }); err != nil {
				return err
			}
		}
		if s.traffic != nil {
			if err := s.traffic.Start(ctx); err != nil {
				return err
			}
			l.runInBackground(s.traffic.Run)
		}
		if s.outsideClient != nil {
			if err := s.outsideClient.Start(ctx); err != nil {
				return err
			}
			l.runInBackground(s.outsideClient.Run)
		}
		if err := s.auditor.Start(ctx, l.informers.Core().V1().PersistentVolumeClaims().Informer()); err != nil {
			return err
		}
		l.runInBackground(s.auditor.Run)
	}
	return nil
}
