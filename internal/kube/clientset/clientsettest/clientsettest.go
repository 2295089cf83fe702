// Package clientsettest lets tests use client-go's clientsets, real or fake, where Decant expects its own.
package clientsettest

import (
	"reflect"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/watchlist"

	"github.com/decant/decant/internal/kube/clientset"
)

// Wrap returns a Clientset that passes every call to the method of the same name in api.
func Wrap(api kubernetes.Interface) *clientset.Clientset {
	wrapped := forward(reflect.TypeFor[clientset.Clientset](), reflect.ValueOf(api)).Interface().(clientset.Clientset)
	wrapped.NoWatchList = watchlist.DoesClientNotSupportWatchListSemantics(api)
	return &wrapped
}

// forward returns a struct of the given type in which each function calls the target's method of the same name.
func forward(structType reflect.Type, target reflect.Value) reflect.Value {
	result := reflect.New(structType).Elem()
	for field, value := range result.Fields() {
		if field.Type.Kind() != reflect.Func {
			continue
		}
		method := target.MethodByName(field.Name)
		call := method.Call
		if group := field.Type.Out(0); group.Kind() == reflect.Struct {
			// Fetch an API group's client only at its first use, because a fake may implement only some groups.
			fetch := sync.OnceValue(func() reflect.Value { return forward(group, method.Call(nil)[0]) })
			call = func([]reflect.Value) []reflect.Value { return []reflect.Value{fetch()} }
		}
		value.Set(reflect.MakeFunc(field.Type, call))
	}
	return result
}
