package redpanda

import "net/http"

// The users that exist when authentication is on. Both have [Simulator.Password].
const (
	Superuser    = "kubernetes-controller" // the chart's bootstrap user
	OrdinaryUser = "application"
)

// Password returns the users' password, which is also in the bootstrap Secret.
func (s *Simulator) Password() string { return s.password }

type access int

const (
	public access = iota
	anyUser
	superuserOnly
)

func (b *Broker) authorize(r *http.Request, needs access) error {
	if !b.view().config.flag(requireAuth) {
		return nil
	}
	user, password, _ := r.BasicAuth()
	known := (user == Superuser || user == OrdinaryUser) && password == b.sim.password
	switch {
	case r.Header.Get("Authorization") != "" && !known:
		return apiErrorf(http.StatusUnauthorized, "Unauthorized")
	case needs == superuserOnly && user != Superuser:
		return apiErrorf(http.StatusForbidden, "Forbidden (superuser role required)")
	case needs == anyUser && !known:
		return apiErrorf(http.StatusUnauthorized, "Forbidden (authentication is required)")
	}
	return nil
}
