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

// pathLike is a run of the characters in paths. It takes in a URL's host, so that a URL's path is no match by itself.
var pathLike = regexp.MustCompile(`[\w./-]+`)

// rootFS is the folder that stands for a container's file system.
type rootFS struct {
	dir    string
	mounts []corev1.VolumeMount
}

// hostPath cleans a rooted path, which drops any "..", and so stays inside the folder.
func (r rootFS) hostPath(containerPath string) string {
	return filepath.Join(r.dir, path.Clean("/"+containerPath))
}

// translate points each path in the text that lies in a mounted volume at its real place.
func (r rootFS) translate(text string) string {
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

// bindToPodIP turns an argument that means every interface, such as :80 or --flag=0.0.0.0:80, into the pod's own address.
func bindToPodIP(argument, podIP string) string {
	value := argument[strings.LastIndex(argument, "=")+1:]
	host, port, err := net.SplitHostPort(value)
	if err != nil || host != "" && !net.ParseIP(host).IsUnspecified() {
		return argument
	}
	return strings.TrimSuffix(argument, value) + net.JoinHostPort(podIP, port)
}
