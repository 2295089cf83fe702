//go:build !linux

package process

import "syscall"

// Tethered can do nothing here. It lets the tests that need no lab compile.
func Tethered() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
