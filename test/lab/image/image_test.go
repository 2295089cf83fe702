package image

// These tests use the test binary itself as the image. It runs a small server that reports its arguments and
// environment.

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/loopback"
)

const (
	timeout, tick  = time.Minute, 10 * time.Millisecond
	port           = "18080"
	terminatedCode = 7
	printedCode    = 8
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "serve" {
		fmt.Println(serve(os.Args[2]))
		os.Exit(1)
	}
	if len(os.Args) > 2 && os.Args[1] == "print" {
		fmt.Print(os.Getenv(os.Args[2]))
		os.Exit(printedCode)
	}
	m.Run()
}

type invocation struct{ Args, Env []string }

// serve runs that server. GET /check/NAME returns 200 after a POST to the same path, until a DELETE.
func serve(address string) error {
	if strings.HasPrefix(address, ":") {
		return fmt.Errorf("%s would be every interface", address)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	var on sync.Map
	go func() {
		<-signals
		if _, ignored := on.Load("ignore-sigterm"); !ignored {
			os.Exit(terminatedCode)
		}
	}()
	http.HandleFunc("GET /given", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(invocation{os.Args[1:], os.Environ()})
	})
	http.HandleFunc("POST /check/{name}", func(_ http.ResponseWriter, r *http.Request) { on.Store(r.PathValue("name"), true) })
	http.HandleFunc("DELETE /check/{name}", func(_ http.ResponseWriter, r *http.Request) { on.Delete(r.PathValue("name")) })
	http.HandleFunc("GET /check/{name}", func(w http.ResponseWriter, r *http.Request) {
		if _, passed := on.Load(r.PathValue("name")); !passed {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return http.ListenAndServe(address, nil)
}

type fixture struct {
	t       *testing.T
	image   Image
	sandbox kubelet.Sandbox
}

// newFixture takes additional fields of the pod's spec and of its container, in YAML.
func newFixture(t *testing.T, podFields, containerFields string) *fixture {
	t.Parallel()
	network, err := loopback.Reserve()
	require.NoError(t, err)
	t.Cleanup(network.Release)
	meta := metav1.ObjectMeta{Namespace: "space", Name: "one", UID: "uid-1", Labels: map[string]string{"tier": "gold"}}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: "old-0", ServiceAccountName: "worker", TerminationGracePeriodSeconds: new(int64(600)),
		Containers: []corev1.Container{{
			Image: "image",
			Args:  []string{"serve", ":" + port},
			Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: 18080}},
		}},
	}}
	require.NoError(t, yaml.UnmarshalStrict([]byte(podFields), &pod.Spec))
	require.NoError(t, yaml.UnmarshalStrict([]byte(containerFields), &pod.Spec.Containers[0]))

	client := fake.NewClientset(
		&corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"password": []byte("sesame"), "user": []byte("ali")}},
		&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"config": "file: /etc/app/login/word\n"}},
	)
	client.PrependReactor("create", "serviceaccounts", func(action k8stesting.Action) (bool, runtime.Object, error) {
		create := action.(k8stesting.CreateActionImpl)
		request := create.Object.(*authenticationv1.TokenRequest)
		request.Status.Token = fmt.Sprintf("%s bound to %s", create.Name, request.Spec.BoundObjectRef.UID)
		return true, request, nil
	})
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	return &fixture{t, Image{Program: self, Client: client, APIServer: &rest.Config{Host: "https://" + network.Host()}}, kubelet.Sandbox{
		Pod:     pod,
		IP:      network.PodIP(pod.Namespace, pod.Name),
		Folder:  dir,
		LogFile: filepath.Join(dir, "log"),
		Volumes: map[string]string{"scratch": t.TempDir()},
	}}
}

// start starts the container, and waits until its server listens on the pod's address.
func (r *fixture) start() kubelet.Program {
	container, err := r.image.Start(r.t.Context(), r.sandbox)
	require.NoError(r.t, err)
	r.t.Cleanup(container.Kill)
	require.Eventually(r.t, func() bool { return r.call(http.MethodGet, "/given", new(invocation)) == nil }, timeout, tick)
	return container.(kubelet.Program)
}

func (r *fixture) call(method, path string, answer any) error {
	request, err := http.NewRequestWithContext(r.t.Context(), method, "http://"+net.JoinHostPort(r.sandbox.IP, port)+path, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

func (r *fixture) argsAndEnv() (args []string, env map[string]string) {
	var answer invocation
	require.NoError(r.t, r.call(http.MethodGet, "/given", &answer))
	env = map[string]string{}
	for _, entry := range answer.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return answer.Args, env
}

func (r *fixture) read(path string) string {
	content, err := os.ReadFile(path)
	require.NoError(r.t, err)
	return string(content)
}

func (r *fixture) awaitExit(container kubelet.Program) int32 {
	select {
	case <-container.Done():
	case <-time.After(timeout):
		require.FailNow(r.t, "the container did not end")
	}
	return container.Exit().ExitCode
}

// probe returns a probe's YAML, with the defaults that the API server would add.
func probe(kind, check string, failureThreshold int) string {
	return fmt.Sprintf("%sProbe: {httpGet: {scheme: HTTP, port: web, path: /check/%s}, periodSeconds: 1, timeoutSeconds: 60, successThreshold: 1, failureThreshold: %d}\n", kind, check, failureThreshold)
}

func TestTheProcessGetsOnlyTheArgumentsAndVariablesOfItsSpec(t *testing.T) {
	r := newFixture(t, "", `
args: [serve, ":18080", "--as=$(WHO)", "$$(WHO)", "$(UNKNOWN)"]
envFrom: [{prefix: IN_, secretRef: {name: one}}, {configMapRef: {name: absent, optional: true}}]
env:
  - {name: IN_user, value: baba}
  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
  - {name: WHO, value: "$(IN_user) on $(NODE), $(WORD)"}
  - {name: WORD, valueFrom: {secretKeyRef: {name: one, key: password}}}
  - {name: UNSET, valueFrom: {secretKeyRef: {name: one, key: absent, optional: true}}}`)
	r.start()
	args, env := r.argsAndEnv()
	assert.Equal(t, []string{"serve", r.sandbox.IP + ":18080", "--as=baba on old-0, $(WORD)", "$(WHO)", "$(UNKNOWN)"}, args)
	assert.Contains(t, env["HOME"], r.sandbox.Folder)
	delete(env, "HOME")
	assert.Equal(t, map[string]string{
		"HOSTNAME": "one", "IN_user": "baba", "IN_password": "sesame", "NODE": "old-0", "TIER": "gold", "WHO": "baba on old-0, $(WORD)", "WORD": "sesame",
	}, env)
}

func TestMountedPathsLeadToTheVolumes(t *testing.T) {
	r := newFixture(t, `
volumes:
  - {name: config, configMap: {name: one}}
  - {name: login, secret: {secretName: one, items: [{key: password, path: word}]}}
  - {name: scratch, emptyDir: {}}
  - {name: account, projected: {sources: [{serviceAccountToken: {path: token}}, {configMap: {name: kube-root-ca.crt}}]}}`, `
args: [serve, ":18080", /scratch/note]
env: [{name: CONFIG, value: /etc/app/config}]
volumeMounts:
  - {name: login, mountPath: /etc/app/login}
  - {name: config, mountPath: /etc/app}
  - {name: scratch, mountPath: /scratch}
  - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}`)
	require.NoError(t, os.WriteFile(filepath.Join(r.sandbox.Volumes["scratch"], "note"), []byte("kept"), 0o600))
	r.start().Kill()
	r.start()
	args, env := r.argsAndEnv()
	assert.Equal(t, "kept", r.read(args[2]))
	word := strings.TrimSpace(strings.TrimPrefix(r.read(env["CONFIG"]), "file:"))
	assert.Equal(t, "sesame", r.read(word))
	assert.NoFileExists(t, filepath.Join(filepath.Dir(word), "user"))

	config, err := clientcmd.BuildConfigFromFlags("", env["KUBECONFIG"])
	require.NoError(t, err)
	assert.Equal(t, r.image.APIServer.Host, config.Host)
	assert.Equal(t, "worker bound to uid-1", config.BearerToken)
}

func TestMissingSourcesAndUnsupportedSpecsAreRefused(t *testing.T) {
	const mount, config, create = "volumeMounts: [{name: v, mountPath: /v}]", "CreateContainerConfigError", "CreateContainerError"
	for _, c := range []struct{ pod, container, reason, cause string }{
		{"", "env: [{name: A, valueFrom: {secretKeyRef: {name: two, key: user}}}]", config, `secrets "two" not found`},
		{"", "env: [{name: A, valueFrom: {secretKeyRef: {name: one, key: pin}}}]", config, "Secret one has no key pin"},
		{"", "envFrom: [{configMapRef: {name: two}}]", config, `configmaps "two" not found`},
		{"", "env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]", config, "does not imitate"},
		{"volumes: [{name: v, secret: {secretName: two}}]", mount, "ContainerCreating", `secrets "two" not found`},
		{"volumes: [{name: v, configMap: {name: one, items: [{key: k, path: p}]}}]", mount, "ContainerCreating", "ConfigMap one has no key k"},
		{"volumes: [{name: v, csi: {driver: d}}]", mount, "ContainerCreating", "does not imitate"},
		{"initContainers: [{name: first}]", "", create, "a second container"},
		{"", "command: [sh]", create, "entry point"},
		{"", "livenessProbe: {exec: {command: [check]}}", create, "probes other than"},
	} {
		t.Run(c.cause, func(t *testing.T) {
			r := newFixture(t, c.pod, c.container)
			_, err := r.image.Start(t.Context(), r.sandbox)
			var refusal kubelet.CreateError
			require.ErrorAs(t, err, &refusal)
			assert.Equal(t, c.reason, refusal.Reason)
			assert.ErrorContains(t, err, c.cause)
			assert.NoFileExists(t, r.sandbox.LogFile, "no process was started")
		})
	}
}

func TestProbesControlReadinessAndLiveness(t *testing.T) {
	r := newFixture(t, "", probe("startup", "started", 600)+probe("readiness", "ready", 1)+probe("liveness", "alive", 1))
	container := r.start()
	ready := func() bool { return container.Ready(t.Context()) }
	require.NoError(t, r.call(http.MethodPost, "/check/ready", nil))
	require.NoError(t, r.call(http.MethodPost, "/check/alive", nil))
	assert.False(t, ready(), "the startup probe comes first")
	require.NoError(t, r.call(http.MethodPost, "/check/started", nil))
	require.Eventually(t, ready, timeout, tick)

	require.NoError(t, r.call(http.MethodDelete, "/check/ready", nil))
	require.Eventually(t, func() bool { return !ready() }, timeout, tick)
	_ = r.call(http.MethodDelete, "/check/alive", nil) // the process may be stopped before it responds
	assert.EqualValues(t, terminatedCode, r.awaitExit(container))
}

func TestStopKillsTheProcessAfterTheGracePeriod(t *testing.T) {
	r := newFixture(t, "", "")
	container := r.start()
	container.Stop(t.Context())
	assert.EqualValues(t, terminatedCode, r.awaitExit(container))

	container = r.start()
	require.NoError(t, r.call(http.MethodPost, "/check/ignore-sigterm", nil))
	grace, cancel := context.WithTimeout(t.Context(), tick)
	defer cancel()
	container.Stop(grace)
	assert.EqualValues(t, 137, r.awaitExit(container))
}

func TestExecRunsOnlyTheImagesProgram(t *testing.T) {
	container := newFixture(t, "", "env: [{name: WORD, value: sesame}]").start()
	var output strings.Builder
	code, err := container.Exec(t.Context(), []string{"image", "print", "WORD"}, &output, &output)
	require.NoError(t, err)
	assert.Equal(t, printedCode, code)
	assert.Equal(t, "sesame", output.String())

	_, err = container.Exec(t.Context(), []string{"sh"}, &output, &output)
	assert.ErrorContains(t, err, "no program but image")
}

func TestAProbeResultCountsOnlyAtItsThreshold(t *testing.T) {
	thresholds := &corev1.Probe{SuccessThreshold: 2, FailureThreshold: 3}
	var run streak
	var decided []int
	for i, result := range "--+---++" {
		run = run.add(result == '+')
		if run.reachesThreshold(thresholds) {
			decided = append(decided, i)
		}
	}
	assert.Equal(t, []int{5, 7}, decided)
}

func TestName(t *testing.T) {
	for _, image := range []string{"decant", "decant:1", "registry.example.com:5000/team/decant", "team/decant:1@sha256:00"} {
		assert.Equal(t, "decant", Name(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}}), image)
	}
}
