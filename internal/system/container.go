package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/lists"
)

// Container reads a container's files and environment from the Secrets and ConfigMaps that they come from. This lets
// Decant find credentials without knowing the names of the Secrets. It reads only Secrets that the pod itself uses.
type Container struct {
	corev1.Container
	Pod  *corev1.Pod
	kube Kubernetes
	// cache has the data of the Secrets and ConfigMaps that have been read.
	cache map[objectRef]map[string][]byte
}

type objectRef struct{ kind, name string }

// Container returns a reader for one of a pod's containers.
func (c ConnectConfig) Container(pod *corev1.Pod, container corev1.Container) Container {
	return Container{Container: container, Pod: pod, kube: c.Kube, cache: map[objectRef]map[string][]byte{}}
}

// WithInitContainers returns c, followed by the pod's init containers. Init containers often write the configuration
// that c uses.
func (c Container) WithInitContainers() []Container {
	all := []Container{c}
	for _, container := range c.Pod.Spec.InitContainers {
		all = append(all, Container{Container: container, Pod: c.Pod, kube: c.kube, cache: c.cache})
	}
	return all
}

// ErrNotMounted is wrapped by the error for a file that does not come from a Secret or a ConfigMap.
var ErrNotMounted = errors.New("comes from no Secret or ConfigMap")

func (c Container) readObject(ctx context.Context, object objectRef) (data map[string][]byte, err error) {
	if data, isCached := c.cache[object]; isCached {
		return data, nil
	}
	if object.kind == "Secret" {
		data, err = c.kube.Secret(ctx, c.Pod.Namespace, object.name)
	} else {
		var texts map[string]string
		texts, err = c.kube.ConfigMap(ctx, c.Pod.Namespace, object.name)
		data = map[string][]byte{}
		for key, text := range texts {
			data[key] = []byte(text)
		}
	}
	if err == nil {
		c.cache[object] = data
	}
	return data, err
}

func (c Container) readKey(ctx context.Context, object objectRef, key string) (string, error) {
	data, err := c.readObject(ctx, object)
	value, has := data[key]
	if err == nil && !has {
		err = fmt.Errorf("key %s is missing from %s %s/%s", key, object.kind, c.Pod.Namespace, object.name)
	}
	return string(value), err
}

// VariableNames returns the names of the container's environment variables. It skips each envFrom source that cannot be
// read, and returns the first such error along with the names.
func (c Container) VariableNames(ctx context.Context) (names []string, firstErr error) {
	for _, source := range c.EnvFrom {
		data, err := c.readEnvFrom(ctx, source)
		firstErr = cmp.Or(firstErr, err)
		for _, key := range slices.Sorted(maps.Keys(data)) {
			names = append(names, source.Prefix+key)
		}
	}
	for _, variable := range c.Env {
		names = append(names, variable.Name)
	}
	return names, firstErr
}

func (c Container) readEnvFrom(ctx context.Context, source corev1.EnvFromSource) (data map[string][]byte, err error) {
	var optional *bool
	if ref := source.SecretRef; ref != nil {
		data, err = c.readObject(ctx, objectRef{"Secret", ref.Name})
		optional = ref.Optional
	} else if ref := source.ConfigMapRef; ref != nil {
		data, err = c.readObject(ctx, objectRef{"ConfigMap", ref.Name})
		optional = ref.Optional
	}
	return data, ignoreOptionalNotFound(err, optional)
}

func ignoreOptionalNotFound(err error, optional *bool) error {
	if ptr.Deref(optional, false) && apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

var kubeletVariable = regexp.MustCompile(`\$\(\w+\)`)

// Variable returns an environment variable's value as the kubelet would compute it, or "" if it is not set. It reads
// only the Secrets that the value comes from.
func (c Container) Variable(ctx context.Context, name string) (string, error) {
	for i, variable := range slices.Backward(c.Env) {
		if variable.Name != name {
			continue
		}
		if variable.ValueFrom != nil {
			return c.valueFrom(ctx, variable.ValueFrom)
		}
		c.Env = c.Env[:i] // a variable can refer only to the variables before it
		return c.Expand(ctx, variable.Value, kubeletVariable)
	}
	for _, source := range slices.Backward(c.EnvFrom) {
		// The error is ignored here, because VariableNames reports a source that cannot be read.
		data, _ := c.readEnvFrom(ctx, source)
		if key, hasPrefix := strings.CutPrefix(name, source.Prefix); hasPrefix && data[key] != nil {
			return string(data[key]), nil
		}
	}
	return "", nil
}

// Expand replaces the references to environment variables in a text with their values. It leaves a reference to an
// unset variable as it is. The pattern must match one whole reference, such as $NAME, ${NAME} or $(NAME).
func (c Container) Expand(ctx context.Context, text string, pattern *regexp.Regexp) (_ string, err error) {
	text = pattern.ReplaceAllStringFunc(text, func(match string) string {
		value, readErr := c.Variable(ctx, strings.Trim(match, "$(){}"))
		err = errors.Join(err, readErr)
		if value == "" {
			return match
		}
		return value
	})
	return text, err
}

func (c Container) valueFrom(ctx context.Context, source *corev1.EnvVarSource) (string, error) {
	switch {
	case source.SecretKeyRef != nil:
		value, err := c.readKey(ctx, objectRef{"Secret", source.SecretKeyRef.Name}, source.SecretKeyRef.Key)
		return value, ignoreOptionalNotFound(err, source.SecretKeyRef.Optional)
	case source.ConfigMapKeyRef != nil:
		value, err := c.readKey(ctx, objectRef{"ConfigMap", source.ConfigMapKeyRef.Name}, source.ConfigMapKeyRef.Key)
		return value, ignoreOptionalNotFound(err, source.ConfigMapKeyRef.Optional)
	case source.FieldRef != nil:
		fields := map[string]string{"metadata.name": c.Pod.Name, "metadata.namespace": c.Pod.Namespace, "status.podIP": c.Pod.Status.PodIP}
		return fields[source.FieldRef.FieldPath], nil
	}
	return "", nil
}

// mountOf returns the deepest mount that contains a path.
func (c Container) mountOf(file string) (deepest corev1.VolumeMount) {
	for _, mount := range c.VolumeMounts {
		if strings.HasPrefix(file+"/", path.Clean(mount.MountPath)+"/") && len(mount.MountPath) > len(deepest.MountPath) {
			deepest = mount
		}
	}
	return deepest
}

// IsMounted reports whether a path is in a volume whose files come from Secrets or ConfigMaps.
func (c Container) IsMounted(file string) bool {
	return len(projections(c.Pod, c.mountOf(file).Name)) > 0
}

// File reads a file. Its error wraps ErrNotMounted if no Secret or ConfigMap provides the file.
func (c Container) File(ctx context.Context, name string) ([]byte, error) {
	name = path.Clean(name)
	files, err := c.Files(ctx, name)
	if err == nil && len(files[name]) == 0 {
		err = fmt.Errorf("%s of pod %s %w", name, c.Pod.Name, ErrNotMounted)
	}
	return files[name], err
}

// Files reads the files at or below the path root, from the volume that contains root. It returns their contents by
// absolute path.
func (c Container) Files(ctx context.Context, root string) (map[string][]byte, error) {
	mount, files := c.mountOf(root), map[string][]byte{}
	pathInContainer := func(inVolume string) (string, bool) {
		rest, isInMount := strings.CutPrefix("/"+inVolume+"/", strings.TrimSuffix(path.Join("/", mount.SubPath), "/")+"/")
		file := path.Join(mount.MountPath, rest)
		return file, isInMount && strings.HasPrefix(file+"/", path.Clean(root)+"/")
	}
	for _, source := range projections(c.Pod, mount.Name) {
		isUnderRoot := func(item corev1.KeyToPath) bool { _, ok := pathInContainer(item.Path); return ok }
		if len(source.items) > 0 && !slices.ContainsFunc(source.items, isUnderRoot) {
			continue
		}
		data, err := c.readObject(ctx, source.objectRef)
		if err := ignoreOptionalNotFound(err, source.optional); err != nil {
			return nil, err
		}
		items := source.items
		if len(items) == 0 {
			for key := range data {
				items = append(items, corev1.KeyToPath{Key: key, Path: key})
			}
		}
		for _, item := range items {
			if file, ok := pathInContainer(item.Path); ok {
				files[file] = data[item.Key]
			}
		}
	}
	return files, nil
}

// IsConfigMapMount reports whether a mount's volume is made of ConfigMaps only.
func (c Container) IsConfigMapMount(mount corev1.VolumeMount) bool {
	sources := projections(c.Pod, mount.Name)
	return len(sources) > 0 && !slices.ContainsFunc(sources, func(source projection) bool { return source.kind == "Secret" })
}

// projection is a Secret or a ConfigMap in a volume.
type projection struct {
	objectRef
	items    []corev1.KeyToPath
	optional *bool
}

// projections lists the Secrets and ConfigMaps that make up a pod's volume.
func projections(pod *corev1.Pod, volumeName string) (all []projection) {
	volume, _ := lists.Find(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volumeName })
	if secret := volume.Secret; secret != nil {
		all = append(all, projection{objectRef{"Secret", secret.SecretName}, secret.Items, secret.Optional})
	}
	if configMap := volume.ConfigMap; configMap != nil {
		all = append(all, projection{objectRef{"ConfigMap", configMap.Name}, configMap.Items, configMap.Optional})
	}
	for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if secret := source.Secret; secret != nil {
			all = append(all, projection{objectRef{"Secret", secret.Name}, secret.Items, secret.Optional})
		}
		if configMap := source.ConfigMap; configMap != nil {
			all = append(all, projection{objectRef{"ConfigMap", configMap.Name}, configMap.Items, configMap.Optional})
		}
	}
	return all
}
