package model

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// The cluster properties that Decant changes.
const (
	// RecoveryRate limits the bytes per second that each leader sends to new replicas.
	RecoveryRate = "raft_learner_recovery_rate"
	// AvailabilityTimeout is how long a broker may be offline before continuous balancing moves its replicas.
	AvailabilityTimeout = "partition_autobalancing_node_availability_timeout_sec"
	// BalancingMode determines which replicas the partition balancer moves without being asked.
	BalancingMode = "partition_autobalancing_mode"
)

// The other cluster properties that the model implements.
const (
	topicAware            = "partition_autobalancing_topic_aware"
	initialRetentionBytes = "initial_retention_local_target_bytes_default"
	concurrentMoves       = "partition_autobalancing_concurrent_moves"
	maxDiskUsagePercent   = "partition_autobalancing_max_disk_usage_percent"
	minFreeDiskPercent    = "storage_space_alert_free_threshold_percent"
	spaceManagement       = "space_management_enable"
	reservedPercent       = "disk_reservation_percent"
	targetCapacityPercent = "retention_local_target_capacity_percent"
	targetCapacityBytes   = "retention_local_target_capacity_bytes"
	partitionsPerCore     = "topic_partitions_per_shard"
	reservedOnFirstCore   = "topic_partitions_reserve_shard0"
	tieredStorage         = "cloud_storage_enabled"
	disableMetrics        = "disable_metrics"
	rackAwareness         = "enable_rack_awareness"
	requireAuth           = "admin_api_require_auth"
	enableSASL            = "enable_sasl"
)

// clusterConfig contains the cluster's properties. A value is an int64, a float64, a bool, a string or nil.
type clusterConfig struct{ overrides, defaults map[string]any }

// nullableTypes maps each property that may be null to a value of the property's type.
var nullableTypes = map[string]any{targetCapacityPercent: 0.0, targetCapacityBytes: int64(0), initialRetentionBytes: int64(0)}

func (o Options) bootstrapConfig() clusterConfig {
	defaults := map[string]any{
		RecoveryRate: int64(100 * mebibyte), AvailabilityTimeout: int64(900),
		BalancingMode: modeNodeAdd, topicAware: true, concurrentMoves: int64(50), maxDiskUsagePercent: int64(80), minFreeDiskPercent: int64(5),
		spaceManagement: true, reservedPercent: 25.0, targetCapacityPercent: 80.0, targetCapacityBytes: nil,
		partitionsPerCore: int64(1000), reservedOnFirstCore: int64(0),
		tieredStorage: false, initialRetentionBytes: nil, disableMetrics: false, rackAwareness: false, requireAuth: false, enableSASL: false,
	}
	if o.Version == Version26_2 {
		defaults[BalancingMode], defaults[partitionsPerCore] = modeContinuous, int64(5000)
	}
	return clusterConfig{overrides: map[string]any{requireAuth: o.RequireAuth, enableSASL: o.SASL}, defaults: defaults}
}

func (c clusterConfig) value(name string) any {
	if value, set := c.overrides[name]; set {
		return value
	}
	return c.defaults[name]
}

func (c clusterConfig) isKnown(name string) bool {
	_, known := c.defaults[name]
	return known
}

func (c clusterConfig) flag(name string) bool { return c.value(name).(bool) }

// number returns an integer property, or zero if the property is null.
func (c clusterConfig) number(name string) int64 {
	n, _ := c.value(name).(int64)
	return n
}

// percent returns a percentage property, or zero if the property is null.
func (c clusterConfig) percent(name string) float64 {
	percent, _ := c.value(name).(float64)
	return percent
}

func (b *Broker) getClusterConfig(r request) (any, error) {
	includeDefaults := !slices.Contains([]string{"0", "false", "False"}, r.URL.Query().Get("include_defaults"))
	key := r.URL.Query().Get("key")
	config := r.view.config
	if key != "" {
		if !config.isKnown(key) {
			return nil, apiErrorf(http.StatusBadRequest, "Unknown property {%s}", key)
		}
		return object{key: config.value(key)}, nil
	}
	reply := object{}
	for name, defaultValue := range config.defaults {
		// A property set to its default value counts as a default.
		if value := config.value(name); includeDefaults || value != defaultValue {
			reply[name] = value
		}
	}
	return reply, nil
}

func (b *Broker) putClusterConfig(r request) (any, error) {
	var patch struct {
		Upsert map[string]json.RawMessage `json:"upsert"`
		Remove []string                   `json:"remove"`
	}
	if err := json.Unmarshal(r.body, &patch); err != nil {
		return nil, apiErrorf(http.StatusBadRequest, "JSON parse error: %v", err)
	}
	if patch.Upsert == nil || patch.Remove == nil {
		return nil, apiErrorf(http.StatusBadRequest, "JSON request body does not conform to schema: upsert and remove are required")
	}
	c, err := b.clusterWithController()
	if err != nil {
		return nil, err
	}

	upsert := map[string]string{}
	for name, raw := range patch.Upsert {
		upsert[name] = string(raw)
	}
	if flag := r.URL.Query().Get("dry_run"); strings.EqualFold(flag, "true") || flag == "1" {
		_, _, err = c.patchedConfig(upsert, patch.Remove)
	} else {
		err = c.configure(upsert, patch.Remove)
	}
	if err != nil {
		return nil, err
	}
	return object{"config_version": c.configVersion}, nil
}

// getConfigStatus lists the version of the configuration that each broker has applied, as far as this broker knows.
func (b *Broker) getConfigStatus(r request) (any, error) {
	statuses := []object{}
	for _, m := range r.view.members {
		statuses = append(statuses, object{"node_id": m.id, "config_version": r.view.configVersion, "restart": false, "invalid": []string{}, "unknown": []string{}})
	}
	return statuses, nil
}

func (c *cluster) configure(upsert map[string]string, remove []string) error {
	config, changed, err := c.patchedConfig(upsert, remove)
	if err != nil {
		return err
	}
	c.model.notifyBeforeCommand(Configure, noBroker)
	if changed {
		c.configVersion++
	}
	c.config = config
	c.commit()
	return nil
}

// patchedConfig validates a change of the properties, and returns them as they would be afterwards.
func (c *cluster) patchedConfig(upsert map[string]string, remove []string) (_ clusterConfig, changed bool, _ error) {
	config, problems := clusterConfig{overrides: maps.Clone(c.config.overrides), defaults: c.config.defaults}, object{}
	changed = len(remove) > 0
	for name, raw := range upsert {
		value, err := config.parse(name, raw)
		if err == nil && name == BalancingMode {
			err = c.model.checkMode(value.(string))
		}
		if err != nil {
			problems[name] = err.Error()
			continue
		}
		changed = changed || value != config.value(name)
		config.overrides[name] = value
	}
	for _, name := range remove {
		if !config.isKnown(name) {
			problems[name] = errUnknownProperty.Error()
		}
		delete(config.overrides, name)
	}
	if len(problems) > 0 {
		// The body of this error is a map from property to problem. Every other error's body has a message and a code.
		return config, false, &apiError{status: http.StatusBadRequest, body: problems}
	}
	return config, changed, nil
}

// checkMode refuses "continuous" without a licence, even if that is the mode already.
func (m *Model) checkMode(mode string) error {
	switch {
	case !slices.Contains([]string{modeOff, modeNodeAdd, modeContinuous}, mode):
		return errors.New("must be one of off,node_add,continuous")
	case mode == modeContinuous && !m.isLicensed():
		return errors.New("continuous is restricted to clusters with an enterprise license")
	}
	return nil
}

var errUnknownProperty = errors.New("Unknown property") //nolint:staticcheck // Redpanda's wording

// parse converts a JSON value to the property's type. It also accepts quoted numbers and booleans, because Redpanda
// parses each value as YAML.
func (c clusterConfig) parse(name, raw string) (any, error) {
	text := strings.Trim(raw, `"`)
	example, mayBeNull := nullableTypes[name]
	if !mayBeNull {
		example = c.defaults[name]
	} else if text == "null" {
		return nil, nil
	}
	switch example.(type) {
	case float64:
		percent, err := strconv.ParseFloat(text, 64)
		if err != nil || percent < 0 || percent > 100 {
			return nil, errors.New("expected a number from 0 to 100")
		}
		return percent, nil
	case int64:
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < 0 {
			return nil, errors.New("expected type integer")
		}
		return n, nil
	case bool:
		on, err := strconv.ParseBool(text)
		if err != nil {
			return nil, errors.New("expected type boolean")
		}
		return on, nil
	case string:
		return text, nil
	default:
		return nil, errUnknownProperty
	}
}
