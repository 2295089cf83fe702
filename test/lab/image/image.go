// Package image runs a pod's containers as local processes: a program that stands for an image's entry point, or a shell.
// There is no container, so the process is told of other paths and addresses than the spec's.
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

// Image is a program that pods can run.
type Image struct {
	Program string
	Client  kubernetes.Interface // the kubelet's
	Cluster *rest.Config         // of which a pod gets the address and the authority
}

// Name is the image of the pod's first container, without its registry, tag and digest.
func Name(pod *corev1.Pod) string { return shortName(pod.Spec.Containers[0].Image) }

func shortName(image string) string {
	name, _, _ := strings.Cut(path.Base(image), "@")
	name, _, _ = strings.Cut(name, ":")
	return name
}

// launch is one start of a pod's container.
type launch struct {
	Image
	kubelet.Sandbox
	spec corev1.Container
	root rootFS
	env  []string // set once the volumes are mounted
	// rewrite gives the text that the process finds in a mounted file.
	rewrite func(name, text string) string
}

// Start is a kubelet.Runtime. It refuses with the reasons that a real kubelet gives.
func (i Image) Start(ctx context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	spec := sandbox.Pod.Spec.Containers[0]
	l := launch{Image: i, Sandbox: sandbox, spec: spec, root: rootFS{dir: filepath.Join(sandbox.Folder, "root.d"), mounts: spec.VolumeMounts}}
	l.rewrite = func(_, text string) string { return l.root.translate(text) }
	if err := checkSupported(sandbox.Pod); err != nil {
		return nil, kubelet.CreateError{Reason: "CreateContainerError", Cause: fmt.Errorf("the lab does not imitate %w", err)}
	}
	kubeconfig, err := l.mountVolumes(ctx)
	if err != nil {
		return nil, kubelet.CreateError{Reason: "ContainerCreating", Cause: err}
	}
	if _, err := os.Stat(i.Program); err != nil {
		return nil, kubelet.CreateError{Reason: "ErrImagePull", Cause: fmt.Errorf("no program stands for image %s: %w", spec.Image, err)}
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
	return supervise(running, l), nil
}

// processEnv puts the spec's variables last, since of two settings of one name the later counts.
func (l launch) processEnv(env variables, kubeconfig string) []string {
	entries := []string{"HOSTNAME=" + l.Pod.Name, "HOME=" + l.root.dir}
	if kubeconfig != "" {
		entries = append(entries, "KUBECONFIG="+kubeconfig)
	}
	for name, value := range env {
		entries = append(entries, name+"="+l.root.translate(value))
	}
	return entries
}

func (l launch) command(args []string) process.Command {
	command := process.Command{Path: l.Program, Env: l.env, Log: l.Log}
	for _, argument := range args {
		command.Args = append(command.Args, bindToPodIP(l.root.translate(argument), l.IP))
	}
	return command
}

// checkSupported keeps a pod from seeming to work while a part of its spec is passed over.
func checkSupported(pod *corev1.Pod) error {
	spec := pod.Spec.Containers[0]
	switch hooks := spec.Lifecycle; {
	case len(pod.Spec.Containers)+len(pod.Spec.InitContainers) > 1:
		return errors.New("a second container")
	case spec.Command != nil:
		return errors.New("a command in place of the entry point")
	case hooks != nil && (hooks.PostStart != nil || hooks.PreStop != nil && hooks.PreStop.Sleep == nil):
		return errors.New("hooks other than a sleep before the stop")
	}
	for _, probe := range []*corev1.Probe{spec.StartupProbe, spec.ReadinessProbe, spec.LivenessProbe} {
		if probe != nil && (probe.HTTPGet == nil || probe.HTTPGet.Host != "") {
			return errors.New("probes other than an httpGet of the pod itself")
		}
	}
	return nil
}
