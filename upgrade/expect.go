package upgrade

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Expect describes a node that has been upgraded. A node matches if every field that is set matches.
type Expect struct {
	// KubeletVersion matches by whole components: v1.35 matches v1.35.2-gke.1, and v1.3 does not.
	KubeletVersion string `json:"kubeletVersion,omitempty"`
	// OSImage matches in the same way: Ubuntu 24.04 matches Ubuntu 24.04.1 LTS.
	OSImage string            `json:"osImage,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
}

func (e *Expect) validate() error {
	if e == nil {
		return nil
	}
	if strings.TrimSpace(e.KubeletVersion+e.OSImage) == "" && len(e.Labels) == 0 {
		return errors.New("expect is empty, so every node would be skipped: give kubeletVersion, osImage or labels")
	}
	if version := e.KubeletVersion; version != "" && (!strings.HasPrefix(version, "v") || !strings.Contains(strings.TrimSuffix(version, "."), ".")) {
		return fmt.Errorf("expect.kubeletVersion: %q is not a version such as v1.35 or v1.35.2", version)
	}
	for _, key := range slices.Sorted(maps.Keys(e.Labels)) {
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(e.Labels[key])) > 0 {
			return fmt.Errorf("expect.labels: %s=%s is not a valid Kubernetes label", key, e.Labels[key])
		}
	}
	return nil
}
