package kubelet

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// serverPort is the port of the kubelet's HTTPS server. It differs from the usual 10250, because a real kubelet on the
// host may be listening on 10250 at every address.
const serverPort = 20250

// ensureServer starts the kubelet's HTTPS server on the first call. The server runs until ctx ends.
func (k *Kubelet) ensureServer(ctx context.Context) {
	k.serverOnce.Do(func() {
		if err := k.startServer(ctx); err != nil {
			k.Log.Warn("cannot serve the API server", "error", err)
		}
	})
}

func (k *Kubelet) startServer(ctx context.Context) error {
	host := k.Network.NodeIP(k.machine.Name)
	pair, err := k.Authority.IssueServerCert(host)
	if err != nil {
		return err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(serverPort)), &tls.Config{
		Certificates: []tls.Certificate{certificate},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    k.Authority.Pool(),
	})
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/portForward/{namespace}/{pod}", k.withPod(k.portForward))
	routes.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", k.withPod(k.containerLogs))
	routes.HandleFunc("/exec/{namespace}/{pod}/{container}", k.withPod(k.exec))
	server := &http.Server{
		Handler:           routes,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(k.Log.Handler(), slog.LevelWarn),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	k.tasks.Go(func() { _ = server.Serve(listener) }) // ends only through Close
	return nil
}

func (k *Kubelet) withPod(handle func(http.ResponseWriter, *http.Request, *corev1.Pod)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		pod, err := k.Cache.pods.Pods(r.PathValue("namespace")).Get(r.PathValue("pod"))
		if err != nil || pod.Spec.NodeName != k.machine.Name {
			http.Error(w, "pod does not exist", http.StatusNotFound)
			return
		}
		handle(w, r, pod)
	}
}
