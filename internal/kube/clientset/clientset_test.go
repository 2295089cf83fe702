package clientset_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/kube/clientset/clientsettest"
)

func serve(t *testing.T, handler http.HandlerFunc) *rest.Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL + "/proxy-prefix", QPS: 1000, Burst: 1000}
}

// argumentsFor makes up a value for each parameter of a function, except a variadic one.
func argumentsFor(t *testing.T, function reflect.Type) (arguments []reflect.Value) {
	for parameter := range function.Ins() {
		value := reflect.New(parameter).Elem()
		switch argument := value.Addr().Interface().(type) {
		case *[]string:
			continue
		case *context.Context:
			*argument = t.Context()
		case *metav1.ListOptions:
			*argument = metav1.ListOptions{LabelSelector: "a=b", Limit: 5, TimeoutSeconds: new(int64(30))}
		case *metav1.CreateOptions:
			argument.DryRun = []string{metav1.DryRunAll}
		case *metav1.DeleteOptions:
			*argument = *metav1.NewPreconditionDeleteOptions("uid")
		case *[]byte:
			*argument = []byte("{}")
		}
		switch parameter.Kind() {
		case reflect.String:
			value.SetString("example")
		case reflect.Pointer:
			value.Set(reflect.New(parameter.Elem()))
			value.Interface().(metav1.Object).SetName("example")
			value.Interface().(metav1.Object).SetNamespace("example")
		}
		arguments = append(arguments, value)
	}
	return arguments
}

// callEverything calls each method of each client in a Clientset or in one of its groups, and returns the errors.
func callEverything(t *testing.T, clients reflect.Value) (errs []string) {
	for field, function := range clients.Fields() {
		if function.Kind() != reflect.Func {
			continue
		}
		client := function.Call(argumentsFor(t, field.Type))[0]
		if client.Kind() == reflect.Struct {
			errs = append(errs, callEverything(t, client)...)
			continue
		}
		if restClient, is := client.Interface().(rest.Interface); is {
			errs = append(errs, fmt.Sprint(restClient.Get().Resource("examples").Do(t.Context()).Error()))
			continue
		}
		for _, method := range client.Methods() {
			results := method.Call(argumentsFor(t, method.Type()))
			errs = append(errs, fmt.Sprint(results[len(results)-1].Interface()))
		}
	}
	return errs
}

func TestEveryCallSendsTheSameRequestAsClientGo(t *testing.T) {
	requests := make(chan string, 1000)
	config := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- fmt.Sprintf("%s %s %v %q", r.Method, r.URL, r.Header, body)
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		w.WriteHeader(http.StatusConflict)
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "message": "refused by the test", "code": 409}`)
	})
	record := func(clients *clientset.Clientset) (sent, errs []string) {
		errs = callEverything(t, reflect.ValueOf(*clients))
		for len(requests) > 0 {
			sent = append(sent, <-requests)
		}
		return sent, errs
	}
	reduced, err := clientset.New(config)
	require.NoError(t, err)

	wantRequests, wantErrors := record(clientsettest.Wrap(kubernetes.NewForConfigOrDie(config)))
	gotRequests, gotErrors := record(reduced)
	require.NotEmpty(t, gotRequests)
	require.Len(t, gotRequests, len(gotErrors), "every call reaches the server")
	require.Equal(t, wantRequests, gotRequests)
	require.Equal(t, wantErrors, gotErrors)
}

func TestAnEvictionIsSentOnceWithItsDryRunInTheQuery(t *testing.T) {
	requests := make(chan string, 100)
	clients, err := clientset.New(serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests <- r.URL.String()
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	require.NoError(t, err)

	err = clients.PolicyV1().Evictions("streaming").Evict(t.Context(), &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: "streaming", Name: "kafka-0"},
		DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
	})
	require.True(t, apierrors.IsTooManyRequests(err))
	require.Len(t, requests, 1)
	require.Equal(t, "/proxy-prefix/api/v1/namespaces/streaming/pods/kafka-0/eviction?dryRun=All", <-requests)
}

func TestResponsesAreDecoded(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "kafka-0"}, Spec: corev1.PodSpec{NodeName: "old-0"}}
	protobuf, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	encoder := scheme.Codecs.EncoderForVersion(protobuf.Serializer, corev1.SchemeGroupVersion)
	clients, err := clientset.New(serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		switch {
		case strings.HasSuffix(r.URL.Path, "/version"):
			w.Header().Set("Content-Type", runtime.ContentTypeJSON)
			fmt.Fprint(w, `{"gitVersion": "v1.34.3"}`)
		case r.URL.Query().Has("watch"):
			event := &metav1.WatchEvent{Type: string(watch.Added), Object: runtime.RawExtension{Raw: []byte(runtime.EncodeOrDie(encoder, pod))}}
			_ = protobuf.StreamSerializer.Encode(event, protobuf.StreamSerializer.NewFrameWriter(w))
		case strings.HasSuffix(r.URL.Path, "/pods"):
			_ = encoder.Encode(&corev1.PodList{Items: []corev1.Pod{*pod}}, w)
		default:
			w.WriteHeader(http.StatusNotFound)
			_ = encoder.Encode(&apierrors.NewNotFound(corev1.Resource("pods"), "kafka-1").ErrStatus, w)
		}
	}))
	require.NoError(t, err)
	pods := clients.CoreV1().Pods("streaming")

	list, err := pods.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Equal(t, []corev1.Pod{*pod}, list.Items)

	watcher, err := pods.Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	defer watcher.Stop()
	require.Equal(t, watch.Event{Type: watch.Added, Object: pod}, <-watcher.ResultChan())

	_, err = pods.Get(t.Context(), "kafka-1", metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err))
	require.EqualError(t, err, `pods "kafka-1" not found`)

	info, err := clients.Discovery().ServerVersionWithContext(t.Context())
	require.NoError(t, err)
	require.Equal(t, "v1.34.3", info.GitVersion)
}

func TestTheProgramDoesNotImportEveryAPIGroup(t *testing.T) {
	const importers = `{{range .Imports}}{{if eq . "k8s.io/client-go/kubernetes/scheme"}}{{$.ImportPath}} {{end}}{{end}}`
	output, err := exec.Command("go", "list", "-deps", "-f", importers, "github.com/decant/decant/cmd/decant").Output()
	require.NoError(t, err)
	require.Empty(t, strings.Fields(string(output)), "these packages link every API group; see the comment of package clientset")
}
