package redpanda

import (
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/decant/decant/internal/observed"
)

// oldestVersion is the first release that can list all partitions.
var oldestVersion = version.MustParseGeneric("23.3.1")

// checkVersion fails if a broker is too old. It skips a broker that reports no version, such as one that is down, and a
// development build.
func checkVersion(members []member) error {
	for _, m := range members {
		if running, err := version.ParseGeneric(m.Version); err == nil && running.Major() > 0 && running.LessThan(oldestVersion) {
			return &observed.UnsupportedError{System: "Redpanda", Version: running.String(), Minimum: oldestVersion.String()}
		}
	}
	return nil
}
