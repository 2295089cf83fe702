//go:build !linux

package process

import "syscall"

// KillWithParent can do nothing here. It lets the tests that need no lab compile.
func KillWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
