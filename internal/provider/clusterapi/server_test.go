package clusterapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
)

// server is an in-memory API server. Unlike client-go's fake, it implements resource versions, generations and
// finalizers.
type server struct {
	objects map[string]map[string]*unstructured.Unstructured // by resource and name
	version int
	now     time.Time
}

// client returns a connection whose every request passes through the interceptor.
func (s *server) client(intercept func(action clienttesting.Action, serve func() error) error) dynamic.Interface {
	kinds := map[schema.GroupVersionResource]string{}
	for _, kind := range []string{"MachineDeployment", "MachineSet", "Machine"} {
		kinds[resourceOf(kind)] = kind + "List"
	}
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), kinds)
	client.PrependReactor("*", "*", func(action clienttesting.Action) (_ bool, reply runtime.Object, err error) {
		err = intercept(action, func() (err error) {
			reply, err = s.serve(action)
			return err
		})
		return true, reply, err
	})
	return client
}

func (s *server) of(resource string) map[string]*unstructured.Unstructured {
	if s.objects[resource] == nil {
		s.objects[resource] = map[string]*unstructured.Unstructured{}
	}
	return s.objects[resource]
}

func (s *server) serve(action clienttesting.Action) (runtime.Object, error) {
	stored := s.of(action.GetResource().Resource)
	switch action := action.(type) {
	case clienttesting.ListActionImpl:
		list := &unstructured.UnstructuredList{}
		for _, name := range slices.Sorted(maps.Keys(stored)) {
			list.Items = append(list.Items, *stored[name].DeepCopy())
		}
		return list, nil
	case clienttesting.CreateActionImpl:
		created := action.Object.(*unstructured.Unstructured).DeepCopy()
		s.version++
		created.SetUID(types.UID("uid-" + strconv.Itoa(s.version)))
		created.SetResourceVersion(strconv.Itoa(s.version))
		created.SetGeneration(1)
		created.SetCreationTimestamp(metav1.NewTime(s.now))
		stored[created.GetName()] = created
		return created.DeepCopy(), nil
	case clienttesting.PatchActionImpl:
		var patch map[string]any
		if err := utiljson.Unmarshal(action.Patch, &patch); err != nil {
			return nil, err
		}
		return s.change(action, action.Name, func(object *unstructured.Unstructured) { merge(object.Object, patch) })
	case clienttesting.DeleteActionImpl:
		return s.change(action, action.Name, func(object *unstructured.Unstructured) {
			object.SetDeletionTimestamp(cmp.Or(object.GetDeletionTimestamp(), new(metav1.NewTime(s.now))))
			if required := action.DeleteOptions.Preconditions; required != nil {
				object.SetResourceVersion(*required.ResourceVersion)
			}
		})
	default:
		return s.change(action, action.(clienttesting.GetAction).GetName(), func(*unstructured.Unstructured) {})
	}
}

func (s *server) change(action clienttesting.Action, name string, edit func(*unstructured.Unstructured)) (runtime.Object, error) {
	resource := action.GetResource().GroupResource()
	before := s.of(resource.Resource)[name]
	if before == nil {
		return nil, apierrors.NewNotFound(resource, name)
	}
	after := before.DeepCopy()
	edit(after)
	if after.GetResourceVersion() != before.GetResourceVersion() {
		return nil, apierrors.NewConflict(resource, name, errors.New("it has changed"))
	}
	if !reflect.DeepEqual(before.Object["spec"], after.Object["spec"]) {
		after.SetGeneration(before.GetGeneration() + 1)
	}
	if !reflect.DeepEqual(before, after) {
		s.version++
		after.SetResourceVersion(strconv.Itoa(s.version))
	}
	s.of(resource.Resource)[name] = after
	if after.GetDeletionTimestamp() != nil && len(after.GetFinalizers()) == 0 {
		delete(s.of(resource.Resource), name)
	}
	return after.DeepCopy(), nil
}

func merge(into, patch map[string]any) {
	for key, value := range patch {
		inner, nested := value.(map[string]any)
		switch {
		case value == nil:
			delete(into, key)
		case nested:
			if into[key] == nil {
				into[key] = map[string]any{}
			}
			merge(into[key].(map[string]any), inner)
		default:
			into[key] = value
		}
	}
}

func (s *server) String() string {
	text, _ := json.Marshal(s.objects)
	return string(text)
}
