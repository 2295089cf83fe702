package redpanda

import (
	"context"
	"encoding/json"
	"fmt"
)

// balancerSettings are the cluster properties that control Redpanda's partition balancer. A null property is read as
// zero, which is how Redpanda treats it.
type balancerSettings struct {
	Mode                string  `json:"partition_autobalancing_mode"`
	TopicAware          bool    `json:"partition_autobalancing_topic_aware"`
	RackAware           bool    `json:"enable_rack_awareness"`
	AvailabilityTimeout int64   `json:"partition_autobalancing_node_availability_timeout_sec"`
	SpaceManagement     bool    `json:"space_management_enable"`
	ReservedPercent     float64 `json:"disk_reservation_percent"`
	TargetPercent       float64 `json:"retention_local_target_capacity_percent"`
	TargetBytes         float64 `json:"retention_local_target_capacity_bytes"`
	MinFreePercent      float64 `json:"storage_space_alert_free_threshold_percent"`
	ReplicasPerCore     int     `json:"topic_partitions_per_shard"`
	ReservedReplicas    int     `json:"topic_partitions_reserve_shard0"`
	TieredStorage       bool    `json:"cloud_storage_enabled"`
}

func (c *cluster) readBalancerSettings(ctx context.Context, view brokerView) (s balancerSettings, err error) {
	err = c.admin.get(ctx, view.pod, "/v1/cluster_config", &s)
	return s, err
}

// property is a numeric cluster property as one broker shows it.
type property struct {
	inForce int64
	// override is the property's value if that differs from the default. It is nil at the default value, even if
	// somebody set that value explicitly.
	override *int64
}

// matches reports whether the property has the given value, or is at its default if the given value is nil.
func (p property) matches(override *int64) bool {
	if override == nil {
		return p.override == nil
	}
	return p.inForce == *override
}

func (c *cluster) readProperty(ctx context.Context, view brokerView, name string) (p property, err error) {
	var all, overrides map[string]json.RawMessage
	if err := c.admin.get(ctx, view.pod, "/v1/cluster_config", &all); err != nil {
		return p, err
	}
	var inForce *int64
	if json.Unmarshal(all[name], &inForce) != nil || inForce == nil {
		return p, errNotReported(view, name)
	}
	p.inForce = *inForce
	err = c.admin.get(ctx, view.pod, "/v1/cluster_config?include_defaults=false", &overrides)
	if err == nil && overrides[name] != nil {
		err = json.Unmarshal(overrides[name], &p.override)
	}
	return p, err
}

func errNotReported(view brokerView, property string) error {
	return fmt.Errorf("%s does not report %s", view.pod.Name, property)
}

// setProperty sets a property, or removes it if value is nil. A removed property takes the default of whichever release
// of Redpanda is running.
func (c *cluster) setProperty(ctx context.Context, view brokerView, name string, value *int64) error {
	upsert, remove := map[string]int64{}, []string{}
	if value == nil {
		remove = append(remove, name)
	} else {
		upsert[name] = *value
	}
	return c.admin.put(ctx, view.pod, "/v1/cluster_config", map[string]any{"upsert": upsert, "remove": remove})
}

// overrideProperty sets a property so that restoreProperty can undo the change. It first records the property's earlier
// value in entry, and calls save, which must store entry in the undo log.
func (c *cluster) overrideProperty(ctx context.Context, view brokerView, name string, value int64, entry *propertyChange, save func() error) error {
	current, err := c.readProperty(ctx, view, name)
	if err != nil {
		return err
	}
	if entry.Applied == 0 {
		entry.Applied = value
		if entry.LastUndone == 0 || current.inForce != entry.LastUndone {
			entry.Before = current.override
		}
		if err := save(); err != nil {
			return err
		}
	} else if !current.matches(entry.Before) {
		return nil // Decant has set the value already, or a user has changed it since
	}
	return c.setProperty(ctx, view, name, &entry.Applied)
}

// restoreProperty undoes overrideProperty, unless somebody has changed the property since. It updates entry, which the
// caller must then save in the undo log.
func (c *cluster) restoreProperty(ctx context.Context, name string, entry *propertyChange) error {
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return err
	}
	current, err := c.readProperty(ctx, view, name)
	if err != nil {
		return err
	}
	// Write the earlier value even if the broker already shows it, because the broker's answer may be stale.
	if current.inForce == entry.Applied || current.matches(entry.Before) {
		if err := c.setProperty(ctx, view, name, entry.Before); err != nil {
			return err
		}
	}
	entry.Applied, entry.LastUndone = 0, entry.Applied
	return nil
}
