package redpanda

import (
	"context"
	"net/http"
	"time"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/lists"
)

// This file reads and writes the partition balancer's mode. hold.go decides when.

const (
	modeProperty   = "partition_autobalancing_mode"
	modeOff        = "off"
	modeContinuous = "continuous"

	// licenseMargin is how long before its licence expires a cluster gets the mode "continuous" back. It allows for an
	// outage of all workers.
	licenseMargin = 24 * time.Hour
)

// balancerMode is a value of modeProperty.
type balancerMode struct {
	Name string `json:"name"`
	// IsDefault is true if Name is the default of the running release, even if somebody set that value explicitly.
	IsDefault bool `json:"isDefault,omitempty"`
}

// needsLicense reports whether Redpanda refuses to set this mode without a valid licence. A default is restored by
// removing the property, which needs no licence.
func (m balancerMode) needsLicense() bool { return m.Name == modeContinuous && !m.IsDefault }

// readConfigVersion returns the version of the cluster's configuration that the view's broker has applied.
func (c *cluster) readConfigVersion(ctx context.Context, view brokerView) (int64, error) {
	type status struct {
		ID      *int32 `json:"node_id"`
		Version int64  `json:"config_version"`
	}
	var statuses []status
	err := c.admin.get(ctx, view.pod, "/v1/cluster_config/status", &statuses)
	own, _ := lists.Find(statuses, func(s status) bool { return s.ID != nil && *s.ID == view.brokerID })
	return own.Version, err
}

// readMode returns the balancer's mode. isConsistent is false if the mode changed while it was being read.
func (c *cluster) readMode(ctx context.Context, view brokerView) (mode balancerMode, isConsistent bool, _ error) {
	// Read the override first. If the mode changes between the two reads, the result is then a mode that was in force.
	var overrides balancerSettings
	if err := c.admin.get(ctx, view.pod, "/v1/cluster_config?include_defaults=false", &overrides); err != nil || overrides.Mode != "" {
		return balancerMode{Name: overrides.Mode}, err == nil, err
	}
	all, err := c.readBalancerSettings(ctx, view)
	if err == nil && all.Mode == "" {
		err = errNotReported(view, modeProperty)
	}
	// No release has the default "off", so that answer means that the mode changed between the reads.
	return balancerMode{Name: all.Mode, IsDefault: true}, err == nil && all.Mode != modeOff, err
}

// writeMode sets the mode, and returns the version of the cluster's configuration that has it.
func (c *cluster) writeMode(ctx context.Context, view brokerView, mode balancerMode) (version int64, _ error) {
	var answer struct {
		Version int64 `json:"config_version"`
	}
	err := c.admin.call(ctx, view.pod, http.MethodPut, "/v1/cluster_config", mode.asPatch(), &answer)
	return answer.Version, err
}

func (m balancerMode) asPatch() map[string]any {
	if m.IsDefault {
		return map[string]any{"upsert": map[string]string{}, "remove": []string{modeProperty}}
	}
	return map[string]any{"upsert": map[string]string{modeProperty: m.Name}, "remove": []string{}}
}

// isModeAccepted asks Redpanda, in a dry run, whether it would set the mode now.
func (c *cluster) isModeAccepted(ctx context.Context, view brokerView, mode balancerMode) (bool, error) {
	err := c.admin.put(fence.DryRun(ctx), view.pod, "/v1/cluster_config?dry_run=true", mode.asPatch())
	if hasStatus(err, http.StatusBadRequest) {
		return false, nil
	}
	return err == nil, err
}

// isLicenseEnding reports whether the cluster has a licence that expires within licenseMargin, or has expired.
func (c *cluster) isLicenseEnding(ctx context.Context, view brokerView) (bool, error) {
	var answer struct {
		License *struct{ Expires int64 }
	}
	err := c.admin.get(ctx, view.pod, "/v1/features/license", &answer)
	return answer.License != nil && time.Until(time.Unix(answer.License.Expires, 0)) < licenseMargin, err
}
