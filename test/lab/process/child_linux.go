package process

import "syscall"

// KillWithParent returns attributes that make the kernel kill a child process when the thread that started it ends.
func KillWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
