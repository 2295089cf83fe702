package localserver

import "syscall"

// childProcessAttributes put the server in its own process group, so that Ctrl-C does not stop it before the worker.
// They also kill the server if Decant is killed.
func childProcessAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
