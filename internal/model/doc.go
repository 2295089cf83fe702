// Package model has the shared types that enter a workflow history: decisions, waves, and the recorded identities of
// clusters, members, machines and PVCs. An identity is read once from the live system, and every later step acts on
// that record, never on a name alone.
//
// The JSON tags never change, because a new release must decode the histories of running upgrades. That is why some
// tags differ from their field names. The golden files in test/payloads check this.
//
// A type that is only one activity's input or result does not belong here. It stays beside that activity.
package model
