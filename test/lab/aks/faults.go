package aks

// faults are the injected faults that are specific to Azure. cloud.CallRecorder has the faults that all fake clouds
// share.
type faults struct {
	frozen, noQuota, deletionsLocked, vmsHidden bool
	stockOut                                    map[string]bool   // by zone
	power                                       map[string]string // the power states that SetPower has set, by node
}

func newFaults() faults {
	return faults{stockOut: map[string]bool{}, power: map[string]string{}}
}

// toggle switches a fault on, and returns a function that switches it off.
func (s *Server) toggle(set func(on bool)) (undo func()) {
	s.locked(func() { set(true) })
	return func() { s.locked(func() { set(false) }) }
}

// StockOut simulates a zone without capacity. The zone's node pool accepts a request for more VMs, and the operation
// then fails.
func (s *Server) StockOut(zone string) (undo func()) {
	return s.toggle(func(on bool) { s.faults.stockOut[zone] = on })
}

// ExhaustQuota makes every node pool reject a request for more VMs immediately.
func (s *Server) ExhaustQuota() (undo func()) {
	return s.toggle(func(on bool) { s.faults.noQuota = on })
}

// LockVMs simulates an Azure resource lock. A request to delete VMs is accepted, and the operation then fails.
func (s *Server) LockVMs() (undo func()) {
	return s.toggle(func(on bool) { s.faults.deletionsLocked = on })
}

// Freeze stops operations from making progress.
func (s *Server) Freeze() (undo func()) { return s.toggle(func(on bool) { s.faults.frozen = on }) }

// SetPower gives a VM a power state that the lab's machines never have, such as deallocating.
func (s *Server) SetPower(node, power string) { s.locked(func() { s.faults.power[node] = power }) }

// HideVMs makes a GET of any single VM return 404, although its scale set still lists the VM.
func (s *Server) HideVMs() (undo func()) { return s.toggle(func(on bool) { s.faults.vmsHidden = on }) }
