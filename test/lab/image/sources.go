package image

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// dataSource is the result of reading a Secret or a ConfigMap that a pod refers to.
type dataSource struct {
	description string
	optional    bool
	data        map[string]string
	err         error
}

func (l launch) secret(ctx context.Context, name string, optional *bool) dataSource {
	secret, err := l.Client.CoreV1().Secrets(l.Pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	s := dataSource{description: "Secret " + name, optional: ptr.Deref(optional, false), data: map[string]string{}, err: err}
	if err == nil {
		s.add(secret.Data)
	}
	return s
}

func (l launch) configMap(ctx context.Context, name string, optional *bool) dataSource {
	configMap, err := l.Client.CoreV1().ConfigMaps(l.Pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	s := dataSource{description: "ConfigMap " + name, optional: ptr.Deref(optional, false), data: map[string]string{}, err: err}
	if err == nil {
		maps.Copy(s.data, configMap.Data)
		s.add(configMap.BinaryData)
	}
	return s
}

func (s dataSource) add(data map[string][]byte) {
	for key, value := range data {
		s.data[key] = string(value)
	}
}

// selectItems returns the value of each item's key, in a map that is keyed by the item's path. If items is empty, it
// returns all the data under its original keys.
func (s dataSource) selectItems(items []corev1.KeyToPath) (map[string]string, error) {
	if s.err != nil && (!s.optional || !apierrors.IsNotFound(s.err)) {
		return nil, s.err
	}
	if len(items) == 0 {
		return s.data, nil
	}
	picked := map[string]string{}
	for _, item := range items {
		if value, found := s.data[item.Key]; found {
			picked[item.Path] = value
		} else if !s.optional {
			return nil, fmt.Errorf("%s has no key %s", s.description, item.Key)
		}
	}
	return picked, nil
}

func (s dataSource) value(key string) (value string, found bool, err error) {
	picked, err := s.selectItems([]corev1.KeyToPath{{Key: key, Path: key}})
	value, found = picked[key]
	return value, found, err
}
