package gke

import "fmt"

// faults are the injected faults that are specific to Google Cloud. cloud.CallRecorder has the faults that all fake
// clouds share.
type faults struct {
	frozen, noQuota bool
	stockOut        map[string]bool   // by zone
	statuses        map[string]string // by instance
	failAfterEffect map[string]int    // by method
	failing         map[string]bool   // by method
}

func newFaults() faults {
	return faults{stockOut: map[string]bool{}, statuses: map[string]string{}, failAfterEffect: map[string]int{}, failing: map[string]bool{}}
}

func (f faults) capacityError(zone string) *errorDetail {
	switch {
	case f.noQuota:
		return &errorDetail{"QUOTA_EXCEEDED", fmt.Sprintf("Quota 'CPUS' exceeded.  Limit: 24.0 in region %s.", location)}
	case f.stockOut[zone]:
		return &errorDetail{
			"ZONE_RESOURCE_POOL_EXHAUSTED",
			fmt.Sprintf("The zone 'projects/%s/zones/%s' does not have enough resources available to fulfill the request.  Try a different zone, or try again later.",
				projectID, zone),
		}
	}
	return nil
}

// toggle switches a fault on, and returns a function that switches it off.
func (s *Server) toggle(set func(on bool)) (undo func()) {
	s.locked(func() { set(true) })
	return func() { s.locked(func() { set(false) }) }
}

// StockOut simulates a zone without capacity. The zone's instance groups accept requests for new instances, and then
// fail to create them.
func (s *Server) StockOut(zone string) (undo func()) {
	return s.toggle(func(on bool) { s.faults.stockOut[zone] = on })
}

// ExhaustQuota makes the instance groups in every zone accept requests for new instances, and then fail to create them
// for lack of quota.
func (s *Server) ExhaustQuota() (undo func()) {
	return s.toggle(func(on bool) { s.faults.noQuota = on })
}

// Freeze makes the instance groups accept requests to create and delete instances, but not carry them out until undo is
// called.
func (s *Server) Freeze() (undo func()) { return s.toggle(func(on bool) { s.faults.frozen = on }) }

// FailOperations makes every operation of an API method fail without taking effect.
func (s *Server) FailOperations(method string) (undo func()) {
	return s.toggle(func(on bool) { s.faults.failing[method] = on })
}

// FailOperationAfterEffect lets the method's next operation take effect, and then end in an internal error.
func (s *Server) FailOperationAfterEffect(method string) {
	s.locked(func() { s.faults.failAfterEffect[method]++ })
}

// SetStatus gives a VM a status that the lab's machines never have, such as SUSPENDED.
func (s *Server) SetStatus(name, status string) {
	s.locked(func() { s.faults.statuses[name] = status })
}
