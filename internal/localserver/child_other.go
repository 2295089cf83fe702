//go:build !linux

package localserver

import "syscall"

// childProcessAttributes put the server in its own process group, so that Ctrl-C does not stop it before the worker.
// If Decant is killed, the server keeps running, and the next command connects to it.
func childProcessAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
