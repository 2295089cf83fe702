package localserver

import "syscall"

// childProcessAttributes returns attributes that put the Temporal server in its own process group, so that Ctrl-C does
// not stop the server before the worker has stopped. They also make Linux kill the server if Decant is killed.
func childProcessAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
