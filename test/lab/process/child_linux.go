package process

import "syscall"

// KillWithParent has the kernel kill a child when the thread that started it ends.
func KillWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
