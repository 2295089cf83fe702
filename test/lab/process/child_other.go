//go:build !linux

package process

import "syscall"

// KillWithParent has no effect outside Linux. It exists so that the tests that need no lab compile.
func KillWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
