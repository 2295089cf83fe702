package localserver

import "syscall"

// childProcessAttributes keep Ctrl-C from reaching the server before the worker has stopped,
// and end the server if Decant is killed.
func childProcessAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
