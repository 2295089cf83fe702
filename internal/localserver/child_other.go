//go:build !linux

package localserver

import "syscall"

// childAttributes keep Ctrl-C from reaching the server before the worker has stopped.
// If Decant is killed the server lives on, and the next command joins it.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
