package image

import (
	"net"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// pathLike matches a sequence of the characters that occur in file paths. In a URL, the match begins at or before the
// end of the host and port, so the URL's path is not mistaken for a file path.
var pathLike = regexp.MustCompile(`[\w./-]+`)

// rootFS is the host directory that acts as a container's root file system.
type rootFS struct {
	dir    string
	mounts []corev1.VolumeMount
}

// hostPath returns the location on the host of a path in the container. Cleaning the path as an absolute one drops any
// leading "..", so the result stays inside the root.
func (r rootFS) hostPath(containerPath string) string {
	return filepath.Join(r.dir, path.Clean("/"+containerPath))
}

// translatePaths finds the paths in the text that lie inside a mounted volume, and replaces each with its location on
// the host.
func (r rootFS) translatePaths(text string) string {
	return pathLike.ReplaceAllStringFunc(text, func(word string) string {
		mounted := slices.ContainsFunc(r.mounts, func(mount corev1.VolumeMount) bool {
			return strings.HasPrefix(word+"/", path.Clean(mount.MountPath)+"/")
		})
		if mounted {
			return r.dir + word
		}
		return word
	})
}

// bindToPodIP replaces a wildcard listen address in an argument, such as :80 or --flag=0.0.0.0:80, with the pod's IP.
func bindToPodIP(argument, podIP string) string {
	value := argument[strings.LastIndex(argument, "=")+1:]
	host, port, err := net.SplitHostPort(value)
	if err != nil || host != "" && !net.ParseIP(host).IsUnspecified() {
		return argument
	}
	return strings.TrimSuffix(argument, value) + net.JoinHostPort(podIP, port)
}
