package model

import "time"

// License is the cluster's enterprise licence. The model has no calendar, so a test says both when the licence expires
// and whether it has expired.
type License struct {
	ExpiresAt time.Time
	Expired   bool
}

// SetLicense replaces the licence. At first the cluster has a valid licence that expires in the year 2200.
func (m *Model) SetLicense(license License) { m.license = license }

var initialLicense = License{ExpiresAt: time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC)}

// isLicensed reports whether the cluster may use enterprise features. Releases before 24.3 enforce no licence.
func (m *Model) isLicensed() bool { return !m.license.Expired || m.options.Version < Version24_3 }

func (b *Broker) getLicense(request) (any, error) {
	license := object{"format_version": 0, "org": "lab", "type": "enterprise", "expires": b.model.license.ExpiresAt.Unix(), "sha256": ""}
	return object{"loaded": true, "license": license}, nil
}
