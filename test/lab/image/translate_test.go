package image

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestOnlyPathsInAMountAreTranslated(t *testing.T) {
	r := rootFS{dir: "/tmp/root", mounts: []corev1.VolumeMount{{MountPath: "/etc/app/"}, {MountPath: "/tmp"}}}
	for text, want := range map[string]string{
		"/etc/app":                     "/tmp/root/etc/app",
		"--file=/etc/app/a.yaml":       "--file=/tmp/root/etc/app/a.yaml",
		`{a: "/etc/app/a", b: /tmp/b}`: `{a: "/tmp/root/etc/app/a", b: /tmp/root/tmp/b}`,
		"/etc/apple":                   "/etc/apple",
		"/srv/etc/app":                 "/srv/etc/app",
		"http://host:80/etc/app":       "http://host:80/etc/app",
	} {
		assert.Equal(t, want, r.translatePaths(text))
	}
}

func TestAWildcardAddressBecomesThePodsIP(t *testing.T) {
	for argument, want := range map[string]string{
		":8443":              "127.40.0.9:8443",
		"--api=:8443":        "--api=127.40.0.9:8443",
		"--api=0.0.0.0:8443": "--api=127.40.0.9:8443",
		"[::]:8443":          "127.40.0.9:8443",
		"--to=host:8443":     "--to=host:8443",
		"worker":             "worker",
	} {
		assert.Equal(t, want, bindToPodIP(argument, "127.40.0.9"))
	}
}
