package image

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
)

var (
	variableReference     = regexp.MustCompile(`\$\$|\$\([^)]*\)`)
	labelOrAnnotationPath = regexp.MustCompile(`^metadata\.(labels|annotations)\['(.+)'\]$`)
)

// variables are a container's environment, by name.
type variables map[string]string

// expand substitutes $(NAME) references as Kubernetes does. An unknown name stays as it is, and $$ becomes $.
func (v variables) expand(text string) string {
	return variableReference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, known := v[match[2:len(match)-1]]; known {
			return value
		}
		return match
	})
}

func (l launch) environment(ctx context.Context) (variables, error) {
	env := variables{}
	for _, from := range l.spec.EnvFrom {
		var source dataSource
		if ref := from.SecretRef; ref != nil {
			source = l.secret(ctx, ref.Name, ref.Optional)
		} else {
			source = l.configMap(ctx, from.ConfigMapRef.Name, from.ConfigMapRef.Optional)
		}
		data, err := source.selectItems(nil)
		if err != nil {
			return nil, err
		}
		for key, value := range data {
			env[from.Prefix+key] = value
		}
	}
	for _, variable := range l.spec.Env {
		if variable.ValueFrom == nil {
			env[variable.Name] = env.expand(variable.Value)
			continue
		}
		value, set, err := l.valueFrom(ctx, variable.ValueFrom)
		if err != nil {
			return nil, fmt.Errorf("variable %s: %w", variable.Name, err)
		}
		if set {
			env[variable.Name] = value
		}
	}
	return env, nil
}

func (l launch) valueFrom(ctx context.Context, from *corev1.EnvVarSource) (value string, set bool, err error) {
	switch {
	case from.SecretKeyRef != nil:
		return l.secret(ctx, from.SecretKeyRef.Name, from.SecretKeyRef.Optional).value(from.SecretKeyRef.Key)
	case from.ConfigMapKeyRef != nil:
		return l.configMap(ctx, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional).value(from.ConfigMapKeyRef.Key)
	case from.ResourceFieldRef != nil && from.ResourceFieldRef.Resource == "limits.memory" && !l.spec.Resources.Limits.Memory().IsZero():
		return fmt.Sprint(l.spec.Resources.Limits.Memory().Value()), true, nil
	case from.FieldRef != nil:
		value, err = l.fieldValue(from.FieldRef.FieldPath)
		return value, true, err
	}
	return "", false, errors.New("the lab does not imitate this kind of valueFrom")
}

func (l launch) fieldValue(path string) (string, error) {
	if match := labelOrAnnotationPath.FindStringSubmatch(path); match != nil {
		return map[string]map[string]string{"labels": l.Pod.Labels, "annotations": l.Pod.Annotations}[match[1]][match[2]], nil
	}
	value, known := map[string]string{
		"metadata.name":           l.Pod.Name,
		"metadata.namespace":      l.Pod.Namespace,
		"metadata.uid":            string(l.Pod.UID),
		"spec.nodeName":           l.Pod.Spec.NodeName,
		"spec.serviceAccountName": l.Pod.Spec.ServiceAccountName,
		"status.hostIP":           l.HostIP,
		"status.podIP":            l.IP,
	}[path]
	if !known {
		return "", fmt.Errorf("the lab does not imitate the field %s", path)
	}
	return value, nil
}
