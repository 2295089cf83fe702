package aks

// faults are those of Azure's own, beside the ones in cloud.Calls.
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

// StockOut makes a zone's pool accept a higher count, and then fail.
func (s *Server) StockOut(zone string) (undo func()) {
	return s.toggle(func(on bool) { s.faults.stockOut[zone] = on })
}

// ExhaustQuota makes every pool turn a higher count down at once.
func (s *Server) ExhaustQuota() (undo func()) {
	return s.toggle(func(on bool) { s.faults.noQuota = on })
}

// LockVMs makes deletions fail after they were accepted.
func (s *Server) LockVMs() (undo func()) { return s.toggle(func(on bool) { s.faults.vmsLocked = on }) }

// Freeze keeps operations from getting any further.
func (s *Server) Freeze() (undo func()) { return s.toggle(func(on bool) { s.faults.frozen = on }) }

// SetPower gives a VM a power state that the lab's machines never have, such as deallocating.
func (s *Server) SetPower(node, power string) { s.locked(func() { s.faults.power[node] = power }) }

// HideVMs answers a read of any one VM with a 404, while its scale set still lists it.
func (s *Server) HideVMs() (undo func()) { return s.toggle(func(on bool) { s.faults.vmsHidden = on }) }
