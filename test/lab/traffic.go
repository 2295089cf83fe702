package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decant/decant/test/lab/audit"
)

const (
	// minLinkRate is the rate at which a full queue takes a second to drain. At lower rates brokers miss their
	// heartbeats.
	minLinkRate = 256 << 10
	// warmUpWrites is the number of the traffic's first writes that count for no latency. They wait for connections,
	// and for the JVMs to compile the code that serves them.
	warmUpWrites = 5 * audit.LoadWritesPerSecond
)

func (o Options) validateLink() error {
	switch {
	case o.System != Kafka && (o.Link != 0 || o.Traffic != 0):
		return errors.New("the options Link and Traffic require the system kafka, because only Kafka stores and copies records in the lab")
	case o.Link != 0 && (o.Shape != "" || o.ZooKeeper):
		return errors.New("the option Link cannot be used with a shape or with ZooKeeper")
	case o.Link != 0 && o.Link < minLinkRate:
		return fmt.Errorf("the link must carry at least %d KiB a second", minLinkRate>>10)
	case o.Traffic != 0 && (o.Traffic < audit.LoadWritesPerSecond || o.Traffic > audit.MaxLoadRate):
		return fmt.Errorf("the traffic must be between %d bytes and %d MiB a second", audit.LoadWritesPerSecond, audit.MaxLoadRate>>20)
	case o.Link != 0 && o.Traffic != 0 && o.LinkShare(o.Traffic) >= 1:
		return fmt.Errorf("traffic of %s would need %.0f %% of each broker's link: choose less traffic or a faster link", o.Traffic, 100*o.LinkShare(o.Traffic))
	}
	return nil
}

// LinkShare returns the part of each broker's link that this much traffic uses, in each direction. Every replica
// receives each byte once. A leader sends each byte to its followers and to one consumer, which is as many times.
func (o Options) LinkShare(traffic Rate) float64 {
	o = o.withDefaults()
	return float64(traffic) * float64(o.ReplicationFactor) / float64(o.Brokers) / float64(o.Link)
}

// startLoad starts the clients of Options.Traffic, and returns once they have warmed up.
func (l *Lab) startLoad(ctx context.Context) (err error) {
	if l.options.Traffic == 0 {
		return nil
	}
	if l.load, err = audit.NewLoad(l.Kafka.ClientOptions(), l.Kafka.Topics(), int64(l.options.Traffic)); err != nil {
		return err
	}
	l.runInBackground(l.load.Run)
	if err := await(ctx, func() error {
		if acked := l.load.Latency(time.Time{}, time.Now()).Acked; acked < warmUpWrites || l.load.BytesRead() == 0 {
			return fmt.Errorf("the clients have made %d writes, and read %d bytes", acked, l.load.BytesRead())
		}
		return nil
	}); err != nil {
		return err
	}
	l.load.Reset()
	l.kafkaAuditor().Load = l.load
	return nil
}

// SetTraffic changes how much the clients of Options.Traffic write.
func (l *Lab) SetTraffic(rate Rate) error {
	if l.load == nil {
		return errors.New("changing the traffic requires the option Traffic")
	}
	return l.load.SetRate(int64(rate))
}
