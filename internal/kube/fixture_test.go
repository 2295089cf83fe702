package kube_test

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
)

// The fake clientset enforces no precondition, so these tests check that each is sent.

const namespace = "streaming"

var (
	us = kube.Owner{Upgrade: "ours", Run: "run-1"}
	// sameID is an upgrade with the same id, on another Temporal server.
	sameID = kube.Owner{Upgrade: "ours", Run: "run-2"}
	them   = kube.Owner{Upgrade: "theirs", Run: "run-3"}
)

func newClient(objects ...runtime.Object) (*kube.Client, *fake.Clientset) {
	api := fake.NewSimpleClientset(objects...)
	return kubetest.New(api), api
}

func failWith(api *fake.Clientset, verb string, err error) {
	api.PrependReactor(verb, "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
}

func lastAction(api *fake.Clientset) clienttesting.Action {
	actions := api.Actions()
	return actions[len(actions)-1]
}
