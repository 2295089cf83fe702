package process

import "syscall"

// Tethered has the kernel kill a child when the thread that started it ends.
func Tethered() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
