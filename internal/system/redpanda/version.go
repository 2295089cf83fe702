package redpanda

import (
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/decant/decant/internal/observed"
)

// oldestVersion brought the list of all partitions.
var oldestVersion = version.MustParseGeneric("23.3.1")

// checkVersion passes over a broker that is down, and over a development build, which is v0.0.0 or has no number.
func checkVersion(members []member) error {
	for _, m := range members {
		if running, err := version.ParseGeneric(m.Version); err == nil && running.Major() > 0 && running.LessThan(oldestVersion) {
			return &observed.UnsupportedError{System: "Redpanda", Version: running.String(), Minimum: oldestVersion.String()}
		}
	}
	return nil
}
