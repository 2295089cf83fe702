package preflight

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

const admissionFix = "Change the template so that it is admitted, or change what refuses it. If that refuses only Decant's user, let it pass dry runs."

// checkAdmission asks the API server to admit each new pod and PVC, and keeps what it makes of them.
func (r *rehearsal) checkAdmission(ctx context.Context) error {
	return inParallel(ctx, r.newPods, func(ctx context.Context, pod *newPod) error {
		for i, pvc := range pod.NewPVCs {
			admitted, err := r.API.TryCreatePVC(ctx, pvc)
			if err == nil {
				pod.NewPVCs[i] = admitted
			} else if err := r.judgeCreation(ctx, pod, "the PVC of "+pod.role, "persistentvolumeclaims", err); err != nil {
				return err
			}
		}
		admitted, err := r.API.TryCreatePod(ctx, pod.Pod)
		if err != nil {
			pod.Pod = scheduling.WithAdmissionChanges(pod.Pod, r.Snapshot.Pod(pod.Pod.Namespace, pod.member.Pod))
			return r.judgeCreation(ctx, pod, pod.role, "pods", err)
		}
		pod.Pod = admitted
		return nil
	})
}

// judgeCreation returns the errors that are no denial. The real request is a controller's, and comes once the old pod has freed its quota.
func (r *rehearsal) judgeCreation(ctx context.Context, pod *newPod, what, resource string, err error) error {
	namespace := pod.Pod.Namespace
	switch kube.DenialOf(err) {
	case kube.NotDenied:
		return err
	case kube.DeniedByRBAC:
		r.lacks("create " + resource + " in " + namespace + ", which it would only do as a dry run")
		return nil
	case kube.DeniedAsDryRun:
		r.note("A webhook takes no dry run, so the admission of %s in %s is not rehearsed.", resource, namespace)
		return nil
	case kube.DeniedByQuota:
		if pod.adds > 0 {
			r.block(upgrade.ReasonAdmission, pod.subject, "Kubernetes would not admit "+what+": "+err.Error(), quotaFix)
		} else {
			r.note("A ResourceQuota in %s is too full for a dry run of %s, so Decant adds up by itself what the new ones need and the old ones free.", namespace, resource)
		}
		return nil
	case kube.DeniedByAdmission:
	}
	personal, askErr := r.API.DependsOnCaller(ctx, err.Error())
	if personal {
		r.note("A dry run of %s in %s was refused in a way that depends on who asks, so their controller may still create them: %s", resource, namespace, withoutName(err.Error()))
	} else {
		r.block(upgrade.ReasonAdmission, pod.subject, "Kubernetes would not admit "+what+": "+err.Error(), admissionFix)
	}
	return askErr
}

var objectName = regexp.MustCompile(`^\w+ "[^"]*" is \w+: `)

// withoutName lets one note stand for all the objects that a policy refuses alike.
func withoutName(denial string) string { return objectName.ReplaceAllString(denial, "") }

// checkReferences finds the Secrets and ConfigMaps without which a new pod's containers cannot start. A running pod does not notice that one has gone.
func (r *rehearsal) checkReferences(ctx context.Context) error {
	users := map[reference]*newPod{}
	var references []reference
	for _, pod := range r.newPods {
		for _, needed := range referencesOf(pod.Pod) {
			if users[needed] == nil {
				users[needed], references = pod, append(references, needed)
			}
		}
	}
	return inParallel(ctx, references, func(ctx context.Context, needed reference) (err error) {
		var hasKey bool
		if needed.kind == kindSecret {
			var data map[string][]byte
			data, err = r.API.Secret(ctx, needed.namespace, needed.name)
			_, hasKey = data[needed.key]
		} else {
			var data map[string]string
			data, err = r.API.ConfigMap(ctx, needed.namespace, needed.name)
			_, hasKey = data[needed.key]
		}
		switch pod := users[needed]; {
		case err == nil && needed.key != "" && !hasKey:
			r.block(upgrade.ReasonLayout, pod.subject, fmt.Sprintf("%s needs the key %s of %s %s to start, which has none", pod.role, needed.key, needed.kind, needed.name), "Add the key, or take it out of the pod template.")
		case apierrors.IsNotFound(err):
			r.block(upgrade.ReasonLayout, pod.subject, fmt.Sprintf("%s needs %s %s to start, which does not exist", pod.role, needed.kind, needed.name), "Create it, or take it out of the pod template.")
		case apierrors.IsForbidden(err):
			r.lacks(fmt.Sprintf("get %ss in %s", strings.ToLower(needed.kind), needed.namespace))
		default:
			return err
		}
		return nil
	})
}

// reference has a key if the pod needs that one.
type reference struct{ kind, namespace, name, key string }

const kindSecret, kindConfigMap = "Secret", "ConfigMap"

// referencesOf names no key of a mounted ConfigMap, whose binary data Decant does not read.
func referencesOf(pod *corev1.Pod) (references []reference) {
	add := func(kind, name string, optional *bool, keys ...corev1.KeyToPath) {
		if optional != nil && *optional {
			return
		}
		references = append(references, reference{kind, pod.Namespace, name, ""})
		for _, key := range keys {
			references = append(references, reference{kind, pod.Namespace, name, key.Key})
		}
	}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.Secret != nil:
			add(kindSecret, volume.Secret.SecretName, volume.Secret.Optional, volume.Secret.Items...)
		case volume.ConfigMap != nil:
			add(kindConfigMap, volume.ConfigMap.Name, volume.ConfigMap.Optional)
		case volume.Projected != nil && !strings.HasPrefix(volume.Name, "kube-api-access-"): // Kubernetes provides that one
			for _, source := range volume.Projected.Sources {
				if source.Secret != nil {
					add(kindSecret, source.Secret.Name, source.Secret.Optional, source.Secret.Items...)
				} else if source.ConfigMap != nil {
					add(kindConfigMap, source.ConfigMap.Name, source.ConfigMap.Optional)
				}
			}
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, from := range container.EnvFrom {
			if source := from.SecretRef; source != nil {
				add(kindSecret, source.Name, source.Optional)
			} else if source := from.ConfigMapRef; source != nil {
				add(kindConfigMap, source.Name, source.Optional)
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
				add(kindSecret, from.SecretKeyRef.Name, from.SecretKeyRef.Optional, corev1.KeyToPath{Key: from.SecretKeyRef.Key})
			} else if from != nil && from.ConfigMapKeyRef != nil {
				add(kindConfigMap, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional, corev1.KeyToPath{Key: from.ConfigMapKeyRef.Key})
			}
		}
	}
	return references
}
