//go:build !linux

package localserver

import "syscall"

// childProcessAttributes returns attributes that put the Temporal server in its own process group, so that Ctrl-C does
// not stop the server before the worker has stopped. If Decant is killed, the server keeps running, and the next decant
// command connects to it.
func childProcessAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
