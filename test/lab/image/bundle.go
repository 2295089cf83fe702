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

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

// Bundle is a container that is ready to start: its volumes are mounted and its variables are resolved, but nothing
// runs in it yet.
type Bundle struct {
	kubelet.Sandbox
	Spec corev1.Container
	// Env contains the container's variables. Paths in them have not been rewritten for the host.
	Env    map[string]string
	Client kubernetes.Interface

	root rootFS
	// relativeRoot is the container's root directory as the relative path ".". Scripts run in that directory, and get
	// relative paths because they cannot handle the spaces that the absolute path may contain.
	relativeRoot rootFS
	baseEnv      []string
}

func (r Runtime) prepare(ctx context.Context, sandbox kubelet.Sandbox, spec corev1.Container) (*Bundle, error) {
	files := r.Fakes[shortName(spec.Image)].Files
	b := &Bundle{
		Sandbox: sandbox, Spec: spec, Client: r.Client,
		root:         rootFS{dir: filepath.Join(sandbox.Folder, "root.d", spec.Name)},
		relativeRoot: rootFS{dir: ".", mounts: slices.Clone(spec.VolumeMounts)},
	}
	for name := range files {
		b.relativeRoot.mounts = append(b.relativeRoot.mounts, corev1.VolumeMount{MountPath: name})
	}
	l := launch{Image: Image{Client: r.Client, APIServer: r.APIServer}, Sandbox: sandbox, spec: spec, root: b.root, rewriteFile: b.rewriteScript}
	kubeconfig, err := l.mountVolumes(ctx)
	if err != nil {
		return nil, kubelet.CreateError{Reason: "ContainerCreating", Cause: err}
	}
	if b.Env, err = l.environment(ctx); err != nil {
		return nil, kubelet.CreateError{Reason: "CreateContainerConfigError", Cause: err}
	}
	b.baseEnv = []string{
		"HOSTNAME=" + sandbox.Pod.Name, "HOME=" + b.root.dir, "KUBECONFIG=" + kubeconfig, "LAB_TOOLS=" + r.ToolsDir,
		"PATH=" + b.HostPath(BinDir) + string(os.PathListSeparator) + os.Getenv("PATH"),
	}
	errs := []error{os.MkdirAll(b.root.dir, 0o700)}
	for name, script := range files {
		errs = append(errs, b.writeScript(name, script))
	}
	return b, errors.Join(errs...)
}

// rewriteScript rewrites the paths in a mounted shell script. It leaves other files unchanged, because another
// container may read them with different mounts.
func (b *Bundle) rewriteScript(name, text string) string {
	if path.Ext(name) == ".sh" {
		return b.relativeRoot.translatePaths(text)
	}
	return text
}

// HostPath returns the location on the host of a path in the container.
func (b *Bundle) HostPath(containerPath string) string { return b.root.hostPath(containerPath) }

// ReadFile returns the content of one of the container's files.
func (b *Bundle) ReadFile(containerPath string) (string, error) {
	content, err := os.ReadFile(b.HostPath(containerPath))
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("container %s has no file %s", b.Spec.Name, containerPath)
	}
	return string(content), err
}

// writeScript adds an executable script to the container.
func (b *Bundle) writeScript(containerPath, script string) error {
	file := b.HostPath(containerPath)
	return errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(b.relativeRoot.translatePaths(script)), 0o700))
}

// CreateDir creates a directory in the container, and returns its host path with symbolic links resolved. That path
// stays valid for as long as the volume exists, even after the pod is deleted.
func (b *Bundle) CreateDir(containerPath string) (string, error) {
	if err := os.MkdirAll(b.HostPath(containerPath), 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(b.HostPath(containerPath))
}

// commandLine returns the container's command and arguments, with variable references expanded.
func (b *Bundle) commandLine() (argv []string) {
	for _, arg := range slices.Concat(b.Spec.Command, b.Spec.Args) {
		argv = append(argv, variables(b.Env).expand(arg))
	}
	return argv
}

// FailedContainer writes the cause to the pod's log, and returns a container that has exited with code 1 and the cause
// as its message.
func (b *Bundle) FailedContainer(cause error) kubelet.Exited {
	if log, err := os.OpenFile(b.LogFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		fmt.Fprintln(log, cause)
		_ = log.Close() // the container's status also reports the cause
	}
	exit := kubelet.ExitWith(1)
	exit.Message = cause.Error()
	return exit
}

// startShell starts the container's command, which must be sh or bash, with the host's shell of that name.
func (b *Bundle) startShell() (kubelet.Container, error) {
	command, err := b.shellCommand()
	if err != nil {
		return nil, err
	}
	running, err := process.Start(command)
	return scriptContainer{running}, err
}

// RunShell runs the container's command, which must be sh or bash, and waits for it to exit.
func (b *Bundle) RunShell(ctx context.Context) error {
	command, err := b.shellCommand()
	if err != nil {
		return err
	}
	return process.Run(ctx, command)
}

func (b *Bundle) shellCommand() (command process.Command, err error) {
	argv := b.commandLine()
	if len(argv) == 0 || !slices.Contains([]string{"sh", "bash"}, path.Base(argv[0])) {
		return command, kubelet.CreateError{
			Reason: "CreateContainerError",
			Cause:  fmt.Errorf("the lab does not imitate the command of container %s", b.Spec.Name),
		}
	}
	command = process.Command{Env: slices.Clone(b.baseEnv), LogFile: b.LogFile, Dir: b.root.dir}
	for name, value := range b.Env {
		command.Env = append(command.Env, name+"="+b.relativeRoot.translatePaths(value))
	}
	for _, arg := range argv[1:] {
		command.Args = append(command.Args, b.relativeRoot.translatePaths(arg))
	}
	command.Path, err = exec.LookPath(path.Base(argv[0]))
	return command, err
}

// SaveEnvScript is a script that fakes an image's entry point. It only saves its environment variables to a file, which
// [Bundle.EntryPointEnv] reads.
const SaveEnvScript = "#!/bin/sh\nenv -0 > entry-environment\n"

// EntryPointEnv runs the container's command, and returns the environment with which that command called SaveEnvScript.
func (b *Bundle) EntryPointEnv(ctx context.Context) (map[string]string, error) {
	if err := b.RunShell(ctx); err != nil {
		return nil, err
	}
	exported, err := b.ReadFile("entry-environment")
	if err != nil {
		return nil, fmt.Errorf("the command of container %s did not call the image's entry point", b.Spec.Name)
	}
	env := map[string]string{}
	for entry := range strings.SplitSeq(strings.TrimSuffix(exported, "\x00"), "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = pathLike.ReplaceAllStringFunc(value, func(word string) string {
			if strings.HasPrefix(word, "./") {
				return word[1:]
			}
			return word
		})
	}
	return env, nil
}

// scriptContainer is a container that runs to completion, and is never ready.
type scriptContainer struct{ *process.Process }

func (scriptContainer) Ready(context.Context) bool { return false }

func (s scriptContainer) Exit() kubelet.Exited { return kubelet.ExitWith(s.ExitCode()) }
