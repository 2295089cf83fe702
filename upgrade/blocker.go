package upgrade

import (
	"regexp"
	"strings"
)

// Blocker is a problem that keeps an upgrade from continuing, together with what a person can do about it.
type Blocker struct {
	Reason Reason `json:"reason"`
	// Subject is the node, pod, cluster or provider that has the problem.
	Subject string `json:"subject"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
	// Upgrade is the id of the other upgrade that has the lock. It is set only for ReasonInProgress.
	Upgrade string `json:"upgrade,omitempty"`
}

func (b Blocker) String() string { return b.Subject + ": " + b.Message }

// Reason is the kind of a Blocker. Programs should match on the reason, because the wording of a message can change.
type Reason string

// The reasons for a blocker. docs/reference/blockers.md explains each reason.
const (
	ReasonInProgress         Reason = "in-progress"
	ReasonUnreachable        Reason = "unreachable"
	ReasonRefused            Reason = "refused"
	ReasonAdmission          Reason = "admission"
	ReasonUnhealthy          Reason = "unhealthy"
	ReasonIdentity           Reason = "identity"
	ReasonVoter              Reason = "voter"
	ReasonFoundsNewCluster   Reason = "founds-new-cluster"
	ReasonReplicationFactor  Reason = "replication-factor"
	ReasonRacks              Reason = "racks"
	ReasonDiskSpace          Reason = "disk-space"
	ReasonReplicaLimit       Reason = "replica-limit"
	ReasonDisabledPartition  Reason = "disabled-partition"
	ReasonCordoned           Reason = "cordoned"
	ReasonUnsupportedVersion Reason = "unsupported-version"
	ReasonNowhereToSchedule  Reason = "nowhere-to-schedule"
	ReasonSurge              Reason = "surge"
	ReasonAddress            Reason = "address"
	ReasonVolume             Reason = "volume"
	ReasonLayout             Reason = "layout" // Decant cannot handle the way in which the pods or topics are set up
	ReasonBarePod            Reason = "bare-pod"
	ReasonLocalData          Reason = "local-data"
	ReasonStalled            Reason = "stalled"
	ReasonEviction           Reason = "eviction"
	ReasonProvider           Reason = "provider"
	ReasonInterference       Reason = "interference"
	ReasonPermission         Reason = "permission"
	ReasonBudget             Reason = "budget"
	ReasonOutage             Reason = "outage"
	ReasonMaintenance        Reason = "maintenance-slot"
	ReasonDiskLost           Reason = "disk-lost"
	ReasonMachine            Reason = "machine"
	ReasonWindow             Reason = "window"
	ReasonGate               Reason = "gate"
	ReasonRival              Reason = "rival"     // a conflicting controller would interfere
	ReasonHoldLost           Reason = "hold-lost" // a lifecycle hook no longer delays the removal of a machine
	ReasonNodeDown           Reason = "node-down"
	ReasonBrokersDown        Reason = "brokers-down"
	ReasonDisplaced          Reason = "displaced"
	ReasonOnlyCopy           Reason = "only-copy"
	ReasonOverdue            Reason = "overdue"
)

var shellSafeWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes text if a shell would otherwise split or expand it, for use in a command that people paste.
func ShellWord(text string) string {
	if shellSafeWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
