package drain

import corev1 "k8s.io/api/core/v1"

// mount is a place at which a long-running container can write to a volume.
type mount struct {
	corev1.VolumeMount
	container *corev1.Container
}

// writers leaves out the init containers that run to their end, since the next pod's write the same again.
func writers(pod *corev1.Pod, volume string) []mount {
	var mounts []mount
	add := func(container *corev1.Container) {
		for _, m := range container.VolumeMounts {
			if m.Name == volume && !m.ReadOnly {
				mounts = append(mounts, mount{m, container})
			}
		}
		for _, device := range container.VolumeDevices {
			if device.Name == volume {
				mounts = append(mounts, mount{corev1.VolumeMount{MountPath: device.DevicePath}, container})
			}
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	for i := range pod.Spec.InitContainers {
		if container := &pod.Spec.InitContainers[i]; isNativeSidecar(container) {
			add(container)
		}
	}
	return mounts
}

func isNativeSidecar(container *corev1.Container) bool {
	return container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
}
