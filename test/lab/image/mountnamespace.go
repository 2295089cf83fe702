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

// A server tells its clients where its data is, so it must know that by the container's path. It therefore runs under
// another root, which is a folder of links to the host's files. In its own mount namespace, hostRootDir leads to those.
const (
	chrootDir   = "view"
	hostRootDir = "/.host"
	// The root must be a mount point, or Java finds no file system for a directory that is on the same device.
	chrootScript = `mount --bind "$0" "$0" && mount --rbind / "$0` + hostRootDir + `" && exec unshare --root="$0" "$@"`
)

var unshareFlags = []string{"--map-root-user", "--mount", "--propagation=private"}

// unsharePath is the path of that program, or empty where the kernel lets this user make no namespace.
var unsharePath = sync.OnceValue(func() string {
	probe := exec.Command("unshare", append(slices.Clone(unshareFlags), "true")...)
	if probe.Run() != nil {
		return ""
	}
	return probe.Path
})

// ExposeDir creates one of the container's directories. It returns the host's folder, and the path of that
// for a command that Inside has changed, which is the container's own unless there are no namespaces.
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
	_ = os.Remove(link) // the host may have a file of that name, to which this is the link
	return dir, containerPath, errors.Join(os.MkdirAll(b.HostPath(chrootDir+hostRootDir), 0o700), os.Symlink(hostRootDir+dir, link))
}

// expandLink turns a directory of the view from one link into a folder of links, so that it can take another entry.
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

// InMountNamespace has a command see the directories that Show has returned, beside the host's files.
func (b *Bundle) InMountNamespace(command process.Command) process.Command {
	if unsharePath() == "" {
		return command
	}
	command.Args = slices.Concat(unshareFlags, []string{"sh", "-c", chrootScript, b.HostPath(chrootDir), command.Path}, command.Args)
	command.Path, command.Env = unsharePath(), append(slices.Clone(command.Env), "PATH="+os.Getenv("PATH"))
	return command
}
