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

const admissionFix = "Change the template so that it is admitted, or change the policy or webhook that refuses it. " +
	"If only Decant's user is refused, allow that user's dry runs."

// dryRunCreations is the admission check. It creates each new pod and PVC in a dry run, and replaces the objects in
// r.newPods with the versions that admission returns.
func (r *rehearsal) dryRunCreations(ctx context.Context) error {
	return inParallel(ctx, r.newPods, func(ctx context.Context, pod *newPod) error {
		for i, pvc := range pod.NewPVCs {
			admitted, err := r.API.DryRunCreatePVC(ctx, pvc)
			if err == nil {
				pod.NewPVCs[i] = admitted
			} else if err := r.handleCreationError(ctx, pod, "the PVC of "+pod.description, "persistentvolumeclaims", err); err != nil {
				return err
			}
		}
		admitted, err := r.API.DryRunCreatePod(ctx, pod.Pod)
		if err != nil {
			pod.Pod = scheduling.WithAdmissionChanges(pod.Pod, r.Snapshot.Pod(pod.Pod.Namespace, pod.member.Pod))
			return r.handleCreationError(ctx, pod, pod.description, "pods", err)
		}
		pod.Pod = admitted
		return nil
	})
}

// handleCreationError turns the denial of a dry run into a blocker or a note, and returns any other error. object
// describes the denied object, and resource is its type in the API.
//
// Some denials are only notes, because the real request will differ from the dry run: a controller will make it, with
// its own credentials, and only after the old pod has freed its share of the quota.
func (r *rehearsal) handleCreationError(ctx context.Context, pod *newPod, object, resource string, err error) error {
	namespace := pod.Pod.Namespace
	switch kube.DenialOf(err) {
	case kube.NotDenied:
		return err
	case kube.DeniedByRBAC:
		r.noteMissingPermission("create " + resource + " in " + namespace + ", which it would only do as a dry run")
	case kube.DeniedAsDryRun:
		r.note("A webhook does not support dry runs, so the admission of %s in %s is not rehearsed.", resource, namespace)
	case kube.DeniedByQuota:
		if pod.addedCount > 0 {
			r.block(upgrade.ReasonAdmission, pod.subject, "Kubernetes would not admit "+object+": "+err.Error(), quotaFix)
		} else {
			r.note("A ResourceQuota in %s is too full for a dry run of %s, so Decant computes the new quota usage itself.", namespace, resource)
		}
	case kube.DeniedByAdmission:
		dependsOnCaller, askErr := r.API.DependsOnCaller(ctx, err.Error())
		if dependsOnCaller {
			r.note("A dry run of %s in %s was refused in a way that depends on who asks, so their controller may still be able to create them: %s",
				resource, namespace, objectNamePrefix.ReplaceAllString(err.Error(), ""))
		} else {
			r.block(upgrade.ReasonAdmission, pod.subject, "Kubernetes would not admit "+object+": "+err.Error(), admissionFix)
		}
		return askErr
	}
	return nil
}

// objectNamePrefix matches the start of a denial, which names the object. A note leaves that out, so that one note
// covers all the objects that a policy refuses for the same reason.
var objectNamePrefix = regexp.MustCompile(`^\w+ "[^"]*" is \w+: `)

// checkReferences blocks if a new pod needs a Secret or a ConfigMap that is missing. The old pod keeps running without
// that object, so nothing else would reveal the problem.
func (r *rehearsal) checkReferences(ctx context.Context) error {
	firstPodNeeding := map[reference]*newPod{}
	var references []reference
	for _, pod := range r.newPods {
		for _, needed := range referencesOf(pod.Pod) {
			if firstPodNeeding[needed] == nil {
				firstPodNeeding[needed], references = pod, append(references, needed)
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
		switch pod := firstPodNeeding[needed]; {
		case err == nil && needed.key != "" && !hasKey:
			r.block(upgrade.ReasonLayout, pod.subject,
				fmt.Sprintf("%s needs the key %s of %s %s to start, but that key does not exist", pod.description, needed.key, needed.kind, needed.name),
				"Add the key, or remove the reference to it from the pod template.")
		case apierrors.IsNotFound(err):
			r.block(upgrade.ReasonLayout, pod.subject, fmt.Sprintf("%s needs %s %s to start, which does not exist", pod.description, needed.kind, needed.name),
				"Create the "+needed.kind+", or remove the reference to it from the pod template.")
		case apierrors.IsForbidden(err):
			r.noteMissingPermission(fmt.Sprintf("get %ss in %s", strings.ToLower(needed.kind), needed.namespace))
		default:
			return err
		}
		return nil
	})
}

// reference is a Secret or a ConfigMap that a pod needs. key is set if the pod needs a particular key of it.
type reference struct{ kind, namespace, name, key string }

const kindSecret, kindConfigMap = "Secret", "ConfigMap"

// referencesOf lists the Secrets and ConfigMaps that a pod needs. It lists no keys for a mounted ConfigMap, because
// those could be in binaryData, which Decant does not read.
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
		case volume.Projected != nil && !strings.HasPrefix(volume.Name, "kube-api-access-"): // Kubernetes provides that volume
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
