package aws

import "fmt"

// faults are those of AWS's own, beside the ones in cloud.Calls.
type faults struct {
	interludes   map[string]func()    // by action
	shortages    map[string]*apiError // by zone, or "" for all
	startFailure string
	nextDNSName  string
}

func newFaults() faults {
	return faults{interludes: map[string]func(){}, shortages: map[string]*apiError{}}
}

// Before runs a function once, when the action's next request has arrived and has had no effect yet. It may make requests.
func (s *Server) Before(action string, interlude func()) {
	s.locked(func() { s.interludes[action] = interlude })
}

func (s *Server) runInterlude(action string) {
	var interlude func()
	s.locked(func() {
		interlude = s.interludes[action]
		delete(s.interludes, action)
	})
	if interlude != nil {
		interlude()
	}
}

// ExhaustQuota fails every launch.
func (s *Server) ExhaustQuota() (raise func()) {
	return s.runShort("", &apiError{code: "VcpuLimitExceeded", message: "You have requested more vCPU capacity than your current vCPU limit allows."})
}

// StockOut fails the launches in a zone.
func (s *Server) StockOut(zone string) (restock func()) {
	return s.runShort(zone, &apiError{code: "InsufficientInstanceCapacity", message: fmt.Sprintf("We currently do not have sufficient capacity in the Availability Zone you requested (%s).", zone)})
}

func (s *Server) runShort(zone string, shortage *apiError) (end func()) {
	s.locked(func() { s.shortages[zone] = shortage })
	return func() { s.locked(func() { delete(s.shortages, zone) }) }
}

// FailStarts makes EC2 terminate new instances before they run, for a reason such as "Client.VolumeLimitExceeded".
func (s *Server) FailStarts(reason string) (fix func()) {
	s.locked(func() { s.startFailure = reason })
	return func() { s.locked(func() { s.startFailure = "" }) }
}

// ReuseAddress gives the next instance the private DNS name of an earlier one.
func (s *Server) ReuseAddress(dnsName string) { s.locked(func() { s.nextDNSName = dnsName }) }

// Forget is the passing of a day: EC2 no longer lists terminated instances, and client tokens have expired.
func (s *Server) Forget() {
	s.locked(func() {
		clear(s.launches)
		for _, i := range s.instances {
			i.forgotten = i.ended
		}
	})
}
