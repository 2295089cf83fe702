package redpanda

import "github.com/decant/decant/internal/system"

var _ system.Restarts = (*cluster)(nil)
