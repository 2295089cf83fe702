package aks

// faults are the injected faults that are specific to Azure. cloud.CallRecorder has the generic ones.
type faults struct {
	frozen, noQuota, vmsLocked, vmsHidden bool
	stockOut                              map[string]bool   // by zone
	power                                 map[string]string // by node
}

func newFaults() faults {
	return faults{stockOut: map[string]bool{}, power: map[string]string{}}
}

func (s *Server) toggle(set func(on bool)) (undo func()) {
	s.locked(func() { set(true) })
	return func() { s.locked(func() { set(false) }) }
}

// StockOut simulates a zone without capacity: its pool accepts a higher count, and the operation then fails.
func (s *Server) StockOut(zone string) (undo func()) {
	return s.toggle(func(on bool) { s.faults.stockOut[zone] = on })
}

// ExhaustQuota makes every pool reject a higher count immediately.
func (s *Server) ExhaustQuota() (undo func()) {
	return s.toggle(func(on bool) { s.faults.noQuota = on })
}

// LockVMs simulates a resource lock: deletions are accepted, and then fail.
func (s *Server) LockVMs() (undo func()) { return s.toggle(func(on bool) { s.faults.vmsLocked = on }) }

// Freeze stops operations from making progress.
func (s *Server) Freeze() (undo func()) { return s.toggle(func(on bool) { s.faults.frozen = on }) }

// SetPower gives a VM a power state that the lab's machines never have, such as deallocating.
func (s *Server) SetPower(node, power string) { s.locked(func() { s.faults.power[node] = power }) }

// HideVMs makes a GET of any single VM return 404, although its scale set still lists the VM.
func (s *Server) HideVMs() (undo func()) { return s.toggle(func(on bool) { s.faults.vmsHidden = on }) }
