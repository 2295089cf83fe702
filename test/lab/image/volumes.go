package image

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// files are the contents of a volume, by relative path.
type files = map[string]string

// mountVolumes deletes the container's root directory, and mounts the volumes in a new one. If the container mounts its
// ServiceAccount's token, mountVolumes writes a kubeconfig in its place, and returns the kubeconfig's path.
func (l launch) mountVolumes(ctx context.Context) (kubeconfig string, err error) {
	if err := os.RemoveAll(l.root.dir); err != nil {
		return "", err
	}
	// Sorting by path puts a nested mount after its parent.
	mounts := slices.SortedFunc(slices.Values(l.spec.VolumeMounts), func(a, b corev1.VolumeMount) int { return strings.Compare(a.MountPath, b.MountPath) })
	for _, mount := range mounts {
		// The API server has checked that the volume exists.
		volume := l.Pod.Spec.Volumes[slices.IndexFunc(l.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		if token := serviceAccountToken(mount, volume); token != nil {
			kubeconfig, err = l.writeKubeconfig(ctx, token)
		} else {
			err = l.mount(ctx, mount, volume)
		}
		if err != nil {
			return "", fmt.Errorf("cannot mount volume %s: %w", mount.Name, err)
		}
	}
	return kubeconfig, nil
}

func (l launch) mount(ctx context.Context, mount corev1.VolumeMount, volume corev1.Volume) error {
	disk, onDisk := l.Volumes[volume.Name]
	if mount.SubPath != "" && !onDisk || mount.SubPathExpr != "" {
		return errors.New("the lab does not imitate subPath")
	}
	target := l.root.hostPath(mount.MountPath)
	if err := errors.Join(os.RemoveAll(target), os.MkdirAll(filepath.Dir(target), 0o700)); err != nil {
		return err
	}
	if onDisk {
		return os.Symlink(filepath.Join(disk, mount.SubPath), target)
	}
	content, err := l.volumeContent(ctx, volume)
	if err != nil {
		return err
	}
	errs := []error{os.Mkdir(target, 0o700)}
	for name, text := range content {
		file := l.root.hostPath(path.Join(mount.MountPath, name))
		errs = append(errs, os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(l.rewriteFile(name, text)), fileMode(volume)))
	}
	return errors.Join(errs...)
}

// fileMode returns the mode of a volume's files. The owner can always read them, and can execute them if the volume's
// defaultMode allows that.
func fileMode(volume corev1.Volume) os.FileMode {
	var mode *int32
	switch {
	case volume.Secret != nil:
		mode = volume.Secret.DefaultMode
	case volume.ConfigMap != nil:
		mode = volume.ConfigMap.DefaultMode
	}
	return 0o400 | os.FileMode(ptr.Deref(mode, 0))&0o100
}

func (l launch) volumeContent(ctx context.Context, volume corev1.Volume) (files, error) {
	switch {
	case volume.Secret != nil:
		return l.secret(ctx, volume.Secret.SecretName, volume.Secret.Optional).selectItems(volume.Secret.Items)
	case volume.ConfigMap != nil:
		return l.configMap(ctx, volume.ConfigMap.Name, volume.ConfigMap.Optional).selectItems(volume.ConfigMap.Items)
	case volume.Projected != nil:
		all := files{}
		for _, projection := range volume.Projected.Sources {
			some, err := l.projectedContent(ctx, projection)
			if err != nil {
				return nil, err
			}
			maps.Copy(all, some)
		}
		return all, nil
	}
	return nil, errors.New("the lab does not imitate this kind of volume")
}

func (l launch) projectedContent(ctx context.Context, projection corev1.VolumeProjection) (files, error) {
	switch {
	case projection.Secret != nil:
		return l.secret(ctx, projection.Secret.Name, projection.Secret.Optional).selectItems(projection.Secret.Items)
	case projection.ConfigMap != nil:
		return l.configMap(ctx, projection.ConfigMap.Name, projection.ConfigMap.Optional).selectItems(projection.ConfigMap.Items)
	}
	return nil, errors.New("the lab projects only Secrets and ConfigMaps")
}
