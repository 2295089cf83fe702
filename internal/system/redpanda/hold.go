package redpanda

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/system"
)

// This file holds Redpanda's partition balancer off while Decant replaces brokers. In the mode "off" Redpanda drops the
// rebalance that follows each join, but still runs decommissions, and sends their replicas to the emptiest broker. Each
// byte then moves about once. Redpanda itself plans those moves, so they stay short with tiered storage.

// holdPhase is how far a hold has come. It is "" before a run's first hold.
type holdPhase string

const (
	phaseHolding     holdPhase = "holding"
	phaseRebalancing holdPhase = "rebalancing"
	phaseEnded       holdPhase = "ended"
)

// modeSwitch is the state of Decant's change to the mode. It is "" while the mode is not Decant's.
type modeSwitch string

const (
	// switchingOff means that a write of "off" may or may not have taken effect. switchingOn follows only switchedOff, and
	// is saved before the earlier mode is written.
	switchingOff modeSwitch = "switching-off"
	switchedOff  modeSwitch = "off"
	switchingOn  modeSwitch = "switching-on"
)

// balancerHold is the undo log's entry for the hold.
type balancerHold struct {
	Phase holdPhase `json:"phase"`
	// Brokers are the members when the hold began, and ReplicaCounts has their numbers of replicas. ReplicaCounts is nil
	// if replicas were moving then, as in a rebalance that the hold cuts short.
	Brokers       []int32       `json:"brokers,omitempty"`
	ReplicaCounts map[int32]int `json:"replicaCounts,omitempty"`

	Switch modeSwitch   `json:"switch,omitempty"`
	Before balancerMode `json:"before,omitzero"`
	// ConfigVersion is the version of the cluster's configuration after Decant's last acknowledged write of the mode. It
	// tells a stale read from a person's change.
	ConfigVersion int64 `json:"configVersion,omitempty"`
	// OffMayArriveLate is true if a write of "off" got no answer. Until the hold ends, that mode then counts as Decant's
	// even if it appears after Decant has restored the earlier mode.
	OffMayArriveLate bool `json:"offMayArriveLate,omitempty"`
	// Overruled is true once a person has changed the mode that Decant had set. Unlicensed is true once the licence does
	// not allow switching the balancer back on. After either, Decant does not switch it off again in this run.
	Overruled  bool `json:"overruled,omitempty"`
	Unlicensed bool `json:"unlicensed,omitempty"`
	// LostContinuous is true if Redpanda refused to restore "continuous", so that Before has become the default.
	LostContinuous bool `json:"lostContinuous,omitempty"`
	// KeepsThrottle is true while the throttle stays in force between decommissions, for the rebalance after each join.
	KeepsThrottle bool `json:"keepsThrottle,omitempty"`
}

// noteMode updates the entry from the mode that is in force, which must be no older than Decant's last acknowledged
// write. It reports whether the entry has changed.
func (h *balancerHold) noteMode(mode balancerMode) (changed bool) {
	isBefore := mode.Name == h.Before.Name || mode.IsDefault && h.Before.IsDefault
	switch {
	case mode.Name == modeOff && h.Switch == "" && h.OffMayArriveLate:
		h.Switch = switchingOff
	case mode.Name != modeOff && h.Switch != "" && (h.Switch == switchedOff || !isBefore):
		h.Switch, h.Overruled = "", true
	default:
		return false
	}
	return true
}

func (h *balancerHold) mustStayOn() bool { return h.Overruled || h.Unlicensed }

// note returns what people must be told about the hold, or "".
func (h *balancerHold) note() string {
	switch {
	case h.LostContinuous:
		return "Redpanda refused to set " + modeProperty + " to continuous again, which needs a valid licence, so Decant restored the default. " +
			"Renew the licence, and run `rpk cluster config set " + modeProperty + " continuous`."
	case h.Unlicensed:
		return "Decant leaves Redpanda's balancer on, because the licence has expired or is about to, and " + modeProperty +
			" could not be set to continuous again. Redpanda rebalances after each join, so the upgrade copies more than its plan says."
	}
	return ""
}

// ownMode returns the mode that the cluster would have without the hold.
func (h *balancerHold) ownMode(inForce balancerMode) balancerMode {
	if h.Switch == "" {
		return inForce
	}
	return h.Before
}

// holdPass is one call's work on the hold.
type holdPass struct {
	*cluster
	view    brokerView
	undoLog system.UndoLog
	entries undoEntries
	hold    *balancerHold
	mode    balancerMode
	// seenVersion is the version of the cluster's configuration that the broker had applied before it showed mode.
	seenVersion int64
}

func (c *cluster) loadHold(undoLog system.UndoLog) (*holdPass, error) {
	p := &holdPass{cluster: c, undoLog: undoLog}
	p.hold = &p.entries.Hold
	return p, undoLog.Load(&p.entries)
}

func (p *holdPass) save(ctx context.Context) error { return p.undoLog.Save(ctx, p.entries) }

// read reads the members and the mode. Its Readiness is pending if the broker that answers is behind.
func (p *holdPass) read(ctx context.Context) (_ system.Readiness, err error) {
	if p.view, err = p.readViewExcluding(ctx, noBroker); err != nil {
		return system.Readiness{}, err
	}
	if p.hold.ConfigVersion > 0 {
		if p.seenVersion, err = p.readConfigVersion(ctx, p.view); err != nil {
			return system.Readiness{}, err
		}
	}
	var isConsistent bool
	if p.mode, isConsistent, err = p.readMode(ctx, p.view); err != nil || !isConsistent || p.seenVersion < p.hold.ConfigVersion {
		return system.Pendingf("%s to apply the latest change of %s", p.view.pod.Name, modeProperty), err
	}
	if p.hold.noteMode(p.mode) {
		err = p.save(ctx)
	}
	return system.Readiness{}, err
}

// throttle applies the throttle, which has its own entry in the undo log.
func (p *holdPass) throttle(ctx context.Context, options system.MoveOptions) error {
	if err := p.applyThrottle(ctx, p.view, options); err != nil {
		return err
	}
	p.entries = undoEntries{}
	return p.undoLog.Load(&p.entries)
}

// DescribeHold returns the plan's note about the hold, or "" if the balancer is off already.
func (c *cluster) DescribeHold(ctx context.Context) (string, error) {
	p := &holdPass{cluster: c, hold: &balancerHold{}}
	readiness, err := p.read(ctx)
	if err == nil && p.mode.needsLicense() {
		p.hold.Unlicensed, err = c.isLicenseEnding(ctx, p.view)
	}
	if err != nil || readiness.Pending != "" || p.mode.Name == modeOff {
		return "", err
	}
	return cmp.Or(p.hold.note(), "Decant sets "+modeProperty+" to off, so that each byte moves about once. It restores "+p.mode.Name+
		" whenever a broker is down, and at the end."), nil
}

// HoldBalancer begins a hold, and switches the balancer off if it may.
func (c *cluster) HoldBalancer(ctx context.Context, options system.MoveOptions) (status system.HoldStatus, _ error) {
	p, err := c.loadHold(options.UndoLog)
	if err == nil {
		status.Readiness, err = p.read(ctx)
	}
	if err != nil || status.Pending != "" {
		return status, err
	}
	if p.hold.Phase != phaseHolding {
		l, err := c.readLayout(ctx, p.view)
		if err != nil {
			return status, err
		}
		p.hold.Phase, p.hold.Brokers, p.hold.ReplicaCounts = phaseHolding, p.view.memberIDs(), l.assignedCounts()
		if len(l.moves) > 0 {
			p.hold.ReplicaCounts = nil
		}
		if err := p.save(ctx); err != nil {
			return status, err
		}
	}
	if err := p.adjust(ctx); err != nil {
		return status, err
	}
	status.HasHold, status.Note = true, p.hold.note()
	if p.hold.KeepsThrottle {
		err = p.throttle(ctx, options)
	}
	return status, err
}

// WatchBalancer switches the balancer on or off, as the state of the brokers requires. While a broker is down it also
// lifts a paced throttle, which stays in force during steps that do not pace.
func (c *cluster) WatchBalancer(ctx context.Context, undoLog system.UndoLog) (status system.HoldStatus, _ error) {
	p, err := c.loadHold(undoLog)
	if status.HasHold = p.hold.Phase != ""; err != nil || p.hold.Phase != phaseHolding {
		return status, err
	}
	if status.Readiness, err = p.read(ctx); err != nil || status.Pending != "" {
		return status, err
	}
	if err := p.adjust(ctx); err != nil || !p.entries.IsPaced || p.entries.Applied == 0 || !p.hasReplicasOnDownBroker(ctx) {
		return status, err
	}
	return status, c.liftThrottle(ctx, undoLog)
}

// adjust brings the mode and the throttle into line with the brokers' state and the licence.
func (p *holdPass) adjust(ctx context.Context) error {
	needsHealing, ownMode := p.hasReplicasOnDownBroker(ctx), p.hold.ownMode(p.mode)
	if !needsHealing && !p.hold.mustStayOn() && ownMode.needsLicense() {
		if err := p.checkLicense(ctx, ownMode); err != nil {
			return err
		}
	}
	var err error
	if needsHealing || p.hold.mustStayOn() {
		err = p.switchOn(ctx)
	} else if ownMode.Name != modeOff {
		err = p.switchOff(ctx)
	}
	keepsThrottle := p.hold.mustStayOn() && ownMode.Name != modeOff && !needsHealing
	if err != nil || keepsThrottle == p.hold.KeepsThrottle {
		return err
	}
	p.hold.KeepsThrottle = keepsThrottle
	isDecommissioning := slices.ContainsFunc(p.view.members, func(m member) bool { return !m.isActive() })
	if err := p.save(ctx); err != nil || keepsThrottle || isDecommissioning { // a decommission's own steps remove its throttle
		return err
	}
	return p.Unthrottle(ctx, p.undoLog)
}

// hasReplicasOnDownBroker reports whether a broker that is down has replicas, or may have. An empty broker does not
// count, because a broker can seem to be down for a moment after it has joined, just when the balancer must be off.
func (p *holdPass) hasReplicasOnDownBroker(ctx context.Context) bool {
	down := slices.DeleteFunc(slices.Clone(p.view.members), member.isAlive)
	if len(down) == 0 {
		return false
	}
	l, err := p.readLayout(ctx, p.view)
	if err != nil {
		return true
	}
	assigned, onDisk := l.assignedCounts(), l.replicasByBroker()
	return slices.ContainsFunc(down, func(m member) bool { return assigned[*m.ID] > 0 || onDisk[*m.ID].fullyPresent > 0 })
}

// checkLicense sets Unlicensed if the given mode could not be set again now, or soon could not.
func (p *holdPass) checkLicense(ctx context.Context, mode balancerMode) error {
	isEnding, err := p.isLicenseEnding(ctx, p.view)
	isAccepted := true
	if err == nil && !isEnding && p.hold.Switch == "" {
		isAccepted, err = p.isModeAccepted(ctx, p.view, mode)
	}
	if err != nil || isAccepted && !isEnding {
		return err
	}
	p.hold.Unlicensed = true
	return p.save(ctx)
}

func (p *holdPass) switchOff(ctx context.Context) error {
	h := p.hold
	if h.Switch == switchedOff {
		return nil
	}
	h.OffMayArriveLate = h.OffMayArriveLate || h.Switch == switchingOff
	h.Switch, h.Before = switchingOff, h.ownMode(p.mode)
	if err := p.save(ctx); err != nil {
		return err
	}
	unansweredBefore := fence.LastUnanswered(ctx)
	version, err := p.writeMode(ctx, p.view, balancerMode{Name: modeOff})
	if err != nil {
		return err
	}
	// The client may have succeeded only with a retry.
	h.OffMayArriveLate = h.OffMayArriveLate || fence.LastUnanswered(ctx).After(unansweredBefore)
	h.Switch, h.ConfigVersion = switchedOff, version
	return p.save(ctx)
}

func (p *holdPass) switchOn(ctx context.Context) error {
	h := p.hold
	if h.Switch == "" {
		return nil
	}
	if h.Switch == switchingOn && p.mode.Name != modeOff {
		// An earlier attempt has restored the mode. Removing a property again would create a new version each time.
		h.Switch, h.ConfigVersion = "", max(p.seenVersion, h.ConfigVersion+1)
		return p.save(ctx)
	}
	if h.Switch == switchingOff {
		h.OffMayArriveLate = true
	} else {
		h.Switch = switchingOn
	}
	if err := p.save(ctx); err != nil {
		return err
	}
	version, err := p.writeMode(ctx, p.view, h.Before)
	if hasStatus(err, http.StatusBadRequest) && h.Before.needsLicense() {
		// The licence has ended unseen. Without one, Redpanda treats "continuous" like the default anyway.
		h.Before, h.LostContinuous = balancerMode{IsDefault: true}, true
		return p.switchOn(ctx)
	}
	if err != nil {
		return err
	}
	h.Switch, h.ConfigVersion = "", version
	return p.save(ctx)
}

// ReleaseBalancer restores the mode, and decides whether a rebalance must follow.
func (c *cluster) ReleaseBalancer(ctx context.Context, options system.MoveOptions) (status system.HoldStatus, _ error) {
	p, err := c.loadHold(options.UndoLog)
	if status.HasHold = p.hold.Phase != ""; err == nil && p.hold.Phase == phaseHolding {
		if status.Readiness, err = p.read(ctx); err == nil && status.Pending == "" {
			err = p.release(ctx, options)
		}
	}
	status.Note = p.hold.note()
	return status, err
}

func (p *holdPass) release(ctx context.Context, options system.MoveOptions) error {
	// If the cluster cannot say whether it needs a rebalance, as may happen while a broker is down, restore the mode all
	// the same.
	needsRebalance, readErr := p.needsRebalance(ctx)
	if needsRebalance {
		// A rebalance that Redpanda has not dropped yet starts by itself once the mode is restored.
		if err := p.throttle(ctx, options); err != nil {
			return err
		}
	}
	if err := p.switchOn(ctx); err != nil {
		return err
	}
	if readErr != nil {
		return readErr
	}
	h := p.hold
	h.Phase, h.OffMayArriveLate, h.KeepsThrottle = phaseEnded, false, false
	if needsRebalance {
		h.Phase = phaseRebalancing
	}
	return p.save(ctx)
}

// needsRebalance reports whether the hold has left the cluster unbalanced. If the cluster's own mode is "off", its
// placement is left alone unless a new broker would stay nearly empty.
func (p *holdPass) needsRebalance(ctx context.Context) (bool, error) {
	l, err := p.readLayout(ctx, p.view)
	if err != nil {
		return false, err
	}
	if p.hold.ownMode(p.mode).Name == modeOff {
		joined := slices.DeleteFunc(p.view.memberIDs(), func(id int32) bool { return slices.Contains(p.hold.Brokers, id) })
		return !l.rebalanceStatus(joined, p.view.members).Done, nil
	}
	if len(l.moves) > 0 {
		return true, nil
	}
	if maps.Equal(l.assignedCounts(), p.hold.ReplicaCounts) && slices.Equal(p.view.memberIDs(), p.hold.Brokers) {
		return false, nil // the upgrade was aborted before it had changed the placement
	}
	s, err := p.readBalancerSettings(ctx, p.view)
	return err == nil && len(l.predictRebalance(p.view.members, s)) > 0, err
}
