package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

// Programs is the folder of a fake image that is first on its PATH.
const Programs = "/usr/local/bin"

// Fake is what the lab runs for the containers of one image.
type Fake struct {
	// Files are the image's scripts, by path.
	Files map[string]string
	// Init starts an init container. Without it, the container's command runs in a shell.
	Init func(context.Context, *Box) (kubelet.Container, error)
	// Main starts a pod's server. It is nil for an image that holds none.
	Main func(context.Context, *Box) (kubelet.Container, error)
}

// Fakes are known by the names of their images, without registry, tag and digest.
type Fakes map[string]Fake

// Server returns the index of the pod's first container whose image holds a server, or -1.
func (f Fakes) Server(pod *corev1.Pod) int {
	return slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return f[shortName(c.Image)].Main != nil })
}

// Runtime starts containers from what their spec, ConfigMaps and Secrets hold at that moment.
type Runtime struct {
	Fakes
	Client  kubernetes.Interface // the kubelet's
	Cluster *rest.Config
	Tools   string // the folder that scripts know as LAB_TOOLS
}

// StartInit is a kubelet.InitRuntime. A container of an image that has no fake succeeds at once.
func (r Runtime) StartInit(ctx context.Context, sandbox kubelet.Sandbox, spec corev1.Container) (kubelet.Container, error) {
	fake, known := r.Fakes[shortName(spec.Image)]
	if !known {
		return kubelet.Completed, nil
	}
	box, err := r.open(ctx, sandbox, spec)
	switch {
	case err != nil:
		return nil, err
	case fake.Init != nil:
		return fake.Init(ctx, box)
	}
	return box.Shell()
}

// Start is a kubelet.Runtime for a pod that has a Server. Its other containers run nothing, but must find what they mount.
func (r Runtime) Start(ctx context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	var boxes []*Box
	for _, spec := range sandbox.Pod.Spec.Containers {
		box, err := r.open(ctx, sandbox, spec)
		if err != nil {
			return nil, err
		}
		boxes = append(boxes, box)
	}
	server := boxes[r.Server(sandbox.Pod)]
	return r.Fakes[shortName(server.Spec.Image)].Main(ctx, server)
}

// Box is one container with its volumes mounted and its variables set, before anything runs in it.
type Box struct {
	kubelet.Sandbox
	Spec corev1.Container
	// Env holds paths as the container knows them.
	Env    map[string]string
	Client kubernetes.Interface

	root root
	// relative rewrites paths to lie below the working directory. The root's own path may have spaces, which scripts do not expect.
	relative root
	settings []string
}

func (r Runtime) open(ctx context.Context, sandbox kubelet.Sandbox, spec corev1.Container) (*Box, error) {
	files := r.Fakes[shortName(spec.Image)].Files
	b := &Box{
		Sandbox: sandbox, Spec: spec, Client: r.Client,
		root:     root{folder: filepath.Join(sandbox.Folder, "root.d", spec.Name)},
		relative: root{folder: ".", mounts: slices.Clone(spec.VolumeMounts)},
	}
	for name := range files {
		b.relative.mounts = append(b.relative.mounts, corev1.VolumeMount{MountPath: name})
	}
	l := launch{Image: Image{Client: r.Client, Cluster: r.Cluster}, Sandbox: sandbox, spec: spec, root: b.root, rewrite: b.rewriteScript}
	kubeconfig, err := l.mountVolumes(ctx)
	if err != nil {
		return nil, kubelet.CreateError{Reason: "ContainerCreating", Cause: err}
	}
	if b.Env, err = l.environment(ctx); err != nil {
		return nil, kubelet.CreateError{Reason: "CreateContainerConfigError", Cause: err}
	}
	b.settings = []string{
		"HOSTNAME=" + sandbox.Pod.Name, "HOME=" + b.root.folder, "KUBECONFIG=" + kubeconfig, "LAB_TOOLS=" + r.Tools,
		"PATH=" + b.Path(Programs) + string(os.PathListSeparator) + os.Getenv("PATH"),
	}
	failures := []error{os.MkdirAll(b.root.folder, 0o700)}
	for name, script := range files {
		failures = append(failures, b.WriteScript(name, script))
	}
	return b, errors.Join(failures...)
}

// rewriteScript leaves data as it is, since another container may read it under other mounts.
func (b *Box) rewriteScript(name, text string) string {
	if path.Ext(name) == ".sh" {
		return b.relative.translate(text)
	}
	return text
}

// Path is where the lab finds a path of the container.
func (b *Box) Path(inContainer string) string { return b.root.locate(inContainer) }

// Read returns the content of one of the container's files.
func (b *Box) Read(inContainer string) (string, error) {
	content, err := os.ReadFile(b.Path(inContainer))
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("container %s has no file %s", b.Spec.Name, inContainer)
	}
	return string(content), err
}

// WriteScript adds a program to the container.
func (b *Box) WriteScript(inContainer, script string) error {
	file := b.Path(inContainer)
	return errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(b.relative.translate(script)), 0o700))
}

// Directory creates one of the container's directories, and returns a path of it that outlasts the pod if the volume does.
func (b *Box) Directory(inContainer string) (string, error) {
	if err := os.MkdirAll(b.Path(inContainer), 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(b.Path(inContainer))
}

// Words are the container's command and arguments, with its variables filled in.
func (b *Box) Words() (words []string) {
	for _, word := range slices.Concat(b.Spec.Command, b.Spec.Args) {
		words = append(words, variables(b.Env).expand(word))
	}
	return words
}

// Fail writes the cause to the pod's log, and returns a container that has exited with it.
func (b *Box) Fail(cause error) kubelet.Exited {
	if log, err := os.OpenFile(b.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		fmt.Fprintln(log, cause)
		_ = log.Close() // the status has the cause too
	}
	exit := kubelet.ExitWith(1)
	exit.Message = cause.Error()
	return exit
}

// Shell starts the container's command, which must be sh or bash, in the host's shell of that name.
func (b *Box) Shell() (kubelet.Container, error) {
	command, err := b.shellCommand()
	if err != nil {
		return nil, err
	}
	running, err := process.Start(command)
	return Script{running}, err
}

// RunShell is Shell for a command that ends at once.
func (b *Box) RunShell(ctx context.Context) error {
	command, err := b.shellCommand()
	if err != nil {
		return err
	}
	return process.Run(ctx, command)
}

func (b *Box) shellCommand() (command process.Command, err error) {
	words := b.Words()
	if len(words) == 0 || !slices.Contains([]string{"sh", "bash"}, path.Base(words[0])) {
		return command, kubelet.CreateError{Reason: "CreateContainerError", Cause: fmt.Errorf("the lab does not imitate the command of container %s", b.Spec.Name)}
	}
	command = process.Command{Env: slices.Clone(b.settings), Log: b.Log, Dir: b.root.folder}
	for name, value := range b.Env {
		command.Env = append(command.Env, name+"="+b.relative.translate(value))
	}
	for _, word := range words[1:] {
		command.Args = append(command.Args, b.relative.translate(word))
	}
	command.Path, err = exec.LookPath(path.Base(words[0]))
	return command, err
}

// ExportEnvironment is a script for an image's entry point. It passes its variables to Box.EntryEnvironment.
const ExportEnvironment = "#!/bin/sh\nenv -0 > entry-environment\n"

// EntryEnvironment runs the container's command, and returns the variables with which that called ExportEnvironment.
func (b *Box) EntryEnvironment(ctx context.Context) (map[string]string, error) {
	if err := b.RunShell(ctx); err != nil {
		return nil, err
	}
	exported, err := b.Read("entry-environment")
	if err != nil {
		return nil, fmt.Errorf("the command of container %s did not call the image's entry point", b.Spec.Name)
	}
	env := map[string]string{}
	for setting := range strings.SplitSeq(strings.TrimSuffix(exported, "\x00"), "\x00") {
		name, value, _ := strings.Cut(setting, "=")
		env[name] = pathLike.ReplaceAllStringFunc(value, func(word string) string {
			if strings.HasPrefix(word, "./") {
				return word[1:]
			}
			return word
		})
	}
	return env, nil
}

// Script is a container that runs to its end, and is never ready.
type Script struct{ *process.Process }

func (Script) Ready(context.Context) bool { return false }
func (s Script) Exit() kubelet.Exited     { return kubelet.ExitWith(s.ExitCode()) }
