package model

import "net/http"

// The users that exist when authentication is on. The password of both is [Options.Password].
const (
	Superuser    = "kubernetes-controller" // the chart's bootstrap user
	OrdinaryUser = "application"
)

type access int

const (
	public access = iota
	anyUser
	superuserOnly
)

func (b *Broker) authorize(r request, required access) error {
	if !r.view.config.flag(requireAuth) {
		return nil
	}
	user, password, _ := r.BasicAuth()
	known := (user == Superuser || user == OrdinaryUser) && password == b.model.options.Password
	switch {
	case r.Header.Get("Authorization") != "" && !known:
		return apiErrorf(http.StatusUnauthorized, "Unauthorized")
	case required == superuserOnly && user != Superuser:
		return apiErrorf(http.StatusForbidden, "Forbidden (superuser role required)")
	case required == anyUser && !known:
		return apiErrorf(http.StatusUnauthorized, "Forbidden (authentication is required)")
	}
	return nil
}
