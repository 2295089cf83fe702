package aws

import "fmt"

// faults are the injected faults that are specific to AWS. cloud.CallRecorder has the faults that all fake clouds
// share.
type faults struct {
	beforeCall     map[string]func()    // by action
	capacityErrors map[string]*apiError // by zone, or "" for all
	startFailure   string
	nextDNSName    string
}

func newFaults() faults {
	return faults{beforeCall: map[string]func(){}, capacityErrors: map[string]*apiError{}}
}

// BeforeNextCall runs the callback once, after the next request for the action arrives and before that request takes
// effect. The callback may make requests itself.
func (s *Server) BeforeNextCall(action string, callback func()) {
	s.locked(func() { s.beforeCall[action] = callback })
}

func (s *Server) runBeforeCall(action string) {
	var callback func()
	s.locked(func() {
		callback = s.beforeCall[action]
		delete(s.beforeCall, action)
	})
	if callback != nil {
		callback()
	}
}

// ExhaustQuota makes every launch fail for lack of quota.
func (s *Server) ExhaustQuota() (undo func()) {
	return s.failLaunches("", &apiError{code: "VcpuLimitExceeded", message: "You have requested more vCPU capacity than your current vCPU limit allows."})
}

// StockOut makes the launches in a zone fail for lack of capacity.
func (s *Server) StockOut(zone string) (undo func()) {
	return s.failLaunches(zone, &apiError{
		code:    "InsufficientInstanceCapacity",
		message: fmt.Sprintf("We currently do not have sufficient capacity in the Availability Zone you requested (%s).", zone),
	})
}

func (s *Server) failLaunches(zone string, capacityErr *apiError) (undo func()) {
	s.locked(func() { s.capacityErrors[zone] = capacityErr })
	return func() { s.locked(func() { delete(s.capacityErrors, zone) }) }
}

// FailStarts makes EC2 terminate new instances before they run, for a reason such as "Client.VolumeLimitExceeded".
func (s *Server) FailStarts(reason string) (undo func()) {
	s.locked(func() { s.startFailure = reason })
	return func() { s.locked(func() { s.startFailure = "" }) }
}

// ReuseAddress gives the next launched instance this private DNS name, as if EC2 had reused an earlier instance's IP
// address.
func (s *Server) ReuseAddress(dnsName string) { s.locked(func() { s.nextDNSName = dnsName }) }

// ExpireRecords simulates the passing of a day: EC2 no longer lists terminated instances, and client tokens have
// expired.
func (s *Server) ExpireRecords() {
	s.locked(func() {
		clear(s.launches)
		for _, i := range s.instances {
			i.expired = i.terminated
		}
	})
}
