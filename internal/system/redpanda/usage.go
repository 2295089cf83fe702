package redpanda

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
)

const (
	// usageMaxAge is how long a usage is cached. Measuring scans every segment, and Redpanda itself does so at this
	// interval.
	usageMaxAge = 30 * time.Second
	// usageTimeout keeps a broker that has just become unreachable from delaying the poll.
	usageTimeout = 10 * time.Second

	// spaceMetrics exists from Redpanda 24.1 on. No route of the Admin API reports how much has been uploaded to tiered
	// storage.
	spaceMetrics = "/metrics?__name__=space_management_*"
)

// usage is the disk space that a broker's logs use. Other data on the disk, such as the cache of tiered storage, never
// moves.
type usage struct {
	// reclaimable is the part of logs that is past retention or has been uploaded to tiered storage. It counts as free
	// space.
	logs, reclaimable int64
	// reclaimableUnknown is true if tiered storage is on and the broker does not report how much it has uploaded.
	reclaimableUnknown bool

	readAt time.Time
	// replicas is how many complete replicas the broker had at readAt.
	replicas int
}

func (u usage) retained() int64 { return max(0, u.logs-u.reclaimable) }

// usages returns each member's usage, in the order of view.members, with nil for an unknown usage. problems explains
// each unknown usage of a member that is not dead.
func (c *cluster) usages(ctx context.Context, view brokerView, s settings, loads map[int32]load) (usages []*usage, problems []string) {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	usages, errs := make([]*usage, len(view.members)), make([]error, len(view.members))
	var reads sync.WaitGroup
	for i, m := range view.members {
		pod, last := system.PodAt(view.pods, m.Address), c.lastUsage[*m.ID]
		switch replicas := loads[*m.ID].complete; {
		case m.isDead():
		case len(m.Disks) == 0:
			errs[i] = errors.New("it has sent no health report yet")
		case pod == nil || !system.IsRunning(pod):
			errs[i] = errors.New("no pod runs at its address")
		case last != nil && last.replicas == replicas && time.Since(last.readAt) < usageMaxAge:
			usages[i] = last
		default:
			reads.Go(func() {
				usages[i], errs[i] = c.usage(ctx, pod, m, s)
				if errs[i] == nil {
					usages[i].readAt, usages[i].replicas = time.Now(), replicas
				}
			})
		}
	}
	reads.Wait()
	c.lastUsage = map[int32]*usage{}
	for i, m := range view.members {
		c.lastUsage[*m.ID] = usages[i]
		if errs[i] != nil {
			problems = append(problems, fmt.Sprintf("the disk of broker %d is unknown (%v)", *m.ID, errs[i]))
		}
	}
	return usages, problems
}

func (c *cluster) usage(ctx context.Context, pod *corev1.Pod, m member, s settings) (*usage, error) {
	var stored struct {
		Data       *int64 `json:"data"`
		Index      int64  `json:"index"`
		Compaction int64  `json:"compaction"`
		Expired    int64  `json:"reclaimable_by_retention"`
	}
	// A broker with many segments is slow to measure them. After a timeout, all used space counts as logs, which errs
	// on the safe side.
	scanCtx, cancel := context.WithTimeout(ctx, usageTimeout/2)
	defer cancel()
	if err := c.admin.get(scanCtx, pod, "/v1/debug/local_storage_usage", &stored); err != nil && scanCtx.Err() == nil && !hasStatus(err, http.StatusNotFound) {
		return nil, err
	}
	u := &usage{logs: m.Disks[0].Total - m.Disks[0].Free}
	if stored.Data != nil {
		u.logs, u.reclaimable = *stored.Data+stored.Index+stored.Compaction, stored.Expired
	}
	if !s.Tiered || s.targetSize(m.Disks[0].Total) == 0 {
		return u, nil
	}
	metrics, err := c.admin.send(ctx, pod, http.MethodGet, spaceMetrics, nil)
	if err != nil {
		return nil, err
	}
	measured, _ := gauge(metrics, "disk_usage_bytes")
	reclaimable, reported := gauge(metrics, "available_reclaimable_bytes")
	if reported && measured == 0 && u.logs > 0 {
		return nil, errors.New("it has not measured its logs since it started")
	}
	u.reclaimable, u.reclaimableUnknown = max(u.reclaimable, reclaimable), !reported
	return u, nil
}

// gauge returns the value of a metric of space management. Each of those metrics has a single series.
func gauge(metrics []byte, name string) (value int64, found bool) {
	for line := range strings.Lines(string(metrics)) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(line, "vectorized_space_management_"+name) {
			number, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			return int64(number), err == nil
		}
	}
	return 0, false
}
