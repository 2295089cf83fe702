// Package image runs a pod's containers as processes on the host, the real computer that runs the lab. [Image] runs a
// real program in place of an image's entry point, and [Runtime] runs fakes of third-party images. There is no
// container isolation, so the package rewrites the paths and listen addresses in the pod's spec to paths and addresses
// that exist on the host.
package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

// Image is a local program that pods run in place of a container image.
type Image struct {
	Program   string
	Client    kubernetes.Interface // the kubelet's client
	APIServer *rest.Config         // the API server's address and CA, for the pod's kubeconfig
}

// Name returns the image of the pod's first container, without its registry, tag and digest.
func Name(pod *corev1.Pod) string { return shortName(pod.Spec.Containers[0].Image) }

func shortName(image string) string {
	name, _, _ := strings.Cut(path.Base(image), "@")
	name, _, _ = strings.Cut(name, ":")
	return name
}

// launch contains what is needed to start a pod's container once.
type launch struct {
	Image
	kubelet.Sandbox
	spec corev1.Container
	root rootFS
	env  []string // set once the volumes are mounted
	// rewriteFile transforms the content of a ConfigMap or Secret file before it is mounted.
	rewriteFile func(name, text string) string
}

// Start implements kubelet.Runtime. When it cannot start the container, it reports the same reason as a real kubelet.
func (i Image) Start(ctx context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	spec := sandbox.Pod.Spec.Containers[0]
	l := launch{Image: i, Sandbox: sandbox, spec: spec, root: rootFS{dir: filepath.Join(sandbox.Folder, "root.d"), mounts: spec.VolumeMounts}}
	l.rewriteFile = func(_, text string) string { return l.root.translatePaths(text) }
	if err := checkSupported(sandbox.Pod); err != nil {
		return nil, kubelet.CreateError{Reason: "CreateContainerError", Cause: fmt.Errorf("the lab does not imitate %w", err)}
	}
	kubeconfig, err := l.mountVolumes(ctx)
	if err != nil {
		return nil, kubelet.CreateError{Reason: "ContainerCreating", Cause: err}
	}
	if _, err := os.Stat(i.Program); err != nil {
		return nil, kubelet.CreateError{Reason: "ErrImagePull", Cause: fmt.Errorf("the lab has no program for image %s: %w", spec.Image, err)}
	}
	env, err := l.environment(ctx)
	if err != nil {
		return nil, kubelet.CreateError{Reason: "CreateContainerConfigError", Cause: err}
	}
	l.env = l.processEnv(env, kubeconfig)
	var args []string
	for _, argument := range spec.Args {
		args = append(args, env.expand(argument))
	}
	running, err := process.Start(l.command(args))
	if err != nil {
		return nil, err
	}
	return startProbing(running, l), nil
}

// processEnv returns the process's environment. The spec's variables come last, so that they override the defaults.
func (l launch) processEnv(env variables, kubeconfig string) []string {
	entries := []string{"HOSTNAME=" + l.Pod.Name, "HOME=" + l.root.dir}
	if kubeconfig != "" {
		entries = append(entries, "KUBECONFIG="+kubeconfig)
	}
	for name, value := range env {
		entries = append(entries, name+"="+l.root.translatePaths(value))
	}
	return entries
}

func (l launch) command(args []string) process.Command {
	command := process.Command{Path: l.Program, Env: l.env, LogFile: l.LogFile}
	for _, argument := range args {
		command.Args = append(command.Args, bindToPodIP(l.root.translatePaths(argument), l.IP))
	}
	return command
}

// checkSupported rejects a pod that uses a feature that the lab does not imitate. Otherwise the pod would seem to work
// while part of its spec was ignored.
func checkSupported(pod *corev1.Pod) error {
	spec := pod.Spec.Containers[0]
	switch hooks := spec.Lifecycle; {
	case len(pod.Spec.Containers)+len(pod.Spec.InitContainers) > 1:
		return errors.New("pods with a second container")
	case spec.Command != nil:
		return errors.New("a command that overrides the entry point")
	case hooks != nil && (hooks.PostStart != nil || hooks.PreStop != nil && hooks.PreStop.Sleep == nil):
		return errors.New("lifecycle hooks other than a preStop sleep")
	}
	for _, probe := range []*corev1.Probe{spec.StartupProbe, spec.ReadinessProbe, spec.LivenessProbe} {
		if probe != nil && (probe.HTTPGet == nil || probe.HTTPGet.Host != "") {
			return errors.New("probes other than an httpGet of the pod itself")
		}
	}
	return nil
}
