package image

import (
	"errors"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/decant/decant/test/lab/process"
)

// A broker reports the paths of its data directories to clients, so the broker's process must find those directories at
// their paths in the container, and not on the host. The broker therefore runs in its own mount namespace, under a root
// directory (chrootDir) that consists of symbolic links to the host's files. The links lead through hostRootDir, where
// the host's root is mounted.
const (
	chrootDir   = "view"
	hostRootDir = "/.host"
	// chrootScript runs a command under the new root, $0. It first bind-mounts that root onto itself, to make it a
	// mount point. Otherwise Java could not find the file system of a directory that is on the same device as the root.
	chrootScript = `mount --bind "$0" "$0" && mount --rbind / "$0` + hostRootDir + `" && exec unshare --root="$0" "$@"`
)

var unshareFlags = []string{"--map-root-user", "--mount", "--propagation=private"}

// unsharePath returns the path of the unshare program, or "" if the kernel does not let this user create namespaces.
var unsharePath = sync.OnceValue(func() string {
	probe := exec.Command("unshare", append(slices.Clone(unshareFlags), "true")...)
	if probe.Run() != nil {
		return ""
	}
	return probe.Path
})

// ExposeDir creates a directory in the container, and returns its path on the host as dir. A command that is wrapped by
// InMountNamespace sees the directory at visiblePath. That is containerPath if mount namespaces are available, and
// otherwise dir.
func (b *Bundle) ExposeDir(containerPath string) (dir, visiblePath string, err error) {
	if dir, err = b.CreateDir(containerPath); err != nil || unsharePath() == "" {
		return dir, dir, err
	}
	containerPath = path.Clean("/" + containerPath)
	parent := "/"
	for name := range strings.SplitSeq(containerPath[1:], "/") {
		if err := b.expandLink(parent); err != nil {
			return "", "", err
		}
		parent = path.Join(parent, name)
	}
	link := b.HostPath(chrootDir + containerPath)
	_ = os.Remove(link) // a link exists already if the host has a file at the same path
	return dir, containerPath, errors.Join(os.MkdirAll(b.HostPath(chrootDir+hostRootDir), 0o700), os.Symlink(hostRootDir+dir, link))
}

// expandLink replaces the new root's link to a host directory with a real directory, so that the caller can add an
// entry there. The real directory contains a link to each entry of the host directory.
func (b *Bundle) expandLink(dir string) error {
	inChroot := b.HostPath(chrootDir + dir)
	if info, err := os.Lstat(inChroot); err == nil && info.IsDir() {
		return nil
	}
	_ = os.Remove(inChroot) // there is no link if the host lacks the directory
	errs := []error{os.Mkdir(inChroot, 0o700)}
	entries, _ := os.ReadDir(dir) // a directory that the host lacks has no entries
	for _, entry := range entries {
		errs = append(errs, os.Symlink(path.Join(hostRootDir, dir, entry.Name()), filepath.Join(inChroot, entry.Name())))
	}
	return errors.Join(errs...)
}

// InMountNamespace wraps a command so that it sees the directories from ExposeDir, as well as the host's files.
func (b *Bundle) InMountNamespace(command process.Command) process.Command {
	if unsharePath() == "" {
		return command
	}
	command.Args = slices.Concat(unshareFlags, []string{"sh", "-c", chrootScript, b.HostPath(chrootDir), command.Path}, command.Args)
	command.Path, command.Env = unsharePath(), append(slices.Clone(command.Env), "PATH="+os.Getenv("PATH"))
	return command
}
