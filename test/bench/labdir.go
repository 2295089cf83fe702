package main

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/decant/decant/test/lab"
)

const memoryDir = "/dev/shm"

// makeLabDir creates a lab's folder. A lab with links goes in memory if there is room, so that the one disk that all of
// its brokers would share adds nothing to their latency.
func makeLabDir(options lab.Options) (string, error) {
	parent := ""
	if options.Link > 0 && fitsInMemory(2*options.BytesPerBroker*int64(options.Brokers+1)) {
		parent = memoryDir
	}
	return os.MkdirTemp(parent, "decant-bench-")
}

func fitsInMemory(bytes int64) bool {
	const noExec = 0x8 // Linux's ST_NOEXEC; the JVM unpacks native libraries in the lab's folder
	var memory syscall.Statfs_t
	return syscall.Statfs(memoryDir, &memory) == nil && memory.Flags&noExec == 0 && float64(memory.Bavail)*float64(memory.Bsize) > float64(bytes)
}

// keepOnlyLogs frees the memory that the folder of a failed lab takes.
func keepOnlyLogs(dir string) {
	if filepath.Dir(dir) != memoryDir {
		return
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "lab-state", "*")) // fails only for a bad pattern
	for _, path := range paths {
		if filepath.Base(path) != "logs" {
			_ = os.RemoveAll(path) // the lab's failure is the error to report
		}
	}
}
