package quorum

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/plan"
)

// Kubernetes is what an adapter may ask of Kubernetes.
type Kubernetes interface {
	Pods(ctx context.Context, namespace string) ([]corev1.Pod, error)
	Dial(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error)
	Secret(ctx context.Context, namespace, name string) (map[string][]byte, error)
	ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error)
	Strimzi
}

// Strimzi is what an adapter may ask about a cluster that Strimzi runs.
type Strimzi interface {
	Kafkas(ctx context.Context, namespace string) ([]plan.Kafka, error)
	KafkaUser(ctx context.Context, namespace, name string) (plan.KafkaUser, error)
}

// Site is where a cluster runs, and how to get in.
type Site struct {
	Ref      plan.ClusterRef
	Settings Settings
	Kube     Kubernetes
	// IsBroker tells the cluster's broker pods from the rest of the namespace.
	IsBroker func(*corev1.Pod) bool
}

// Running reports whether a pod may be asked anything.
func Running(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != ""
}

// Brokers lists the cluster's broker pods as they are now, the Ready ones first.
func (s Site) Brokers(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := s.Kube.Pods(ctx, s.Ref.Namespace)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !s.IsBroker(&pod) })
	// One on a dead node still looks as if it ran, and asking it first would cost a timeout each time.
	ready := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !plan.PodReady(&pod) })
	pods = append(ready, slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return plan.PodReady(&pod) })...)
	if err == nil && len(pods) == 0 {
		err = errors.New("it has no broker pod")
	}
	return pods, err
}

// PodAt returns the pod that has the address, or nil.
func PodAt(pods []corev1.Pod, host string) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return plan.HasAddress(&pod, host) }); i >= 0 {
		return &pods[i]
	}
	return nil
}

// Dial connects to the broker pod that has the address. It reaches nothing else,
// so credentials cannot be lured away by an address that a broker hands out.
func (s Site) Dial(ctx context.Context, host string, port int) (net.Conn, error) {
	pods, err := s.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	pod := PodAt(pods, host)
	if pod == nil {
		return nil, fmt.Errorf("%s is the address of none of the cluster's pods", host)
	}
	return s.Kube.Dial(ctx, pod, port)
}

// CheckID refuses an answer that is not from the pinned cluster.
func (s Site) CheckID(id string) error {
	switch {
	case id == "":
		return errors.New("the broker gave no cluster id")
	case s.Ref.ID != "" && id != s.Ref.ID:
		return fmt.Errorf("the broker belongs to cluster %s, not to %s", id, s.Ref.ID)
	}
	return nil
}

// SecretValue reads one key of a Secret in the cluster's namespace.
func (s Site) SecretValue(ctx context.Context, name, key string) ([]byte, error) {
	data, err := s.Kube.Secret(ctx, s.Ref.Namespace, name)
	if err != nil {
		return nil, err
	}
	if len(data[key]) == 0 {
		return nil, fmt.Errorf("key %s is missing from Secret %s/%s", key, s.Ref.Namespace, name)
	}
	return data[key], nil
}

// Login is a user name and its password.
type Login struct{ User, Password string }

// ConfiguredLogin reads the login that the settings point to, or returns nil if they point to none.
func (s Site) ConfiguredLogin(ctx context.Context) (*Login, error) {
	if s.Settings.Auth == nil {
		return nil, nil
	}
	user, err := s.SecretValue(ctx, s.Settings.Auth.Secret, corev1.BasicAuthUsernameKey)
	if err != nil {
		return nil, err
	}
	password, err := s.SecretValue(ctx, s.Settings.Auth.Secret, corev1.BasicAuthPasswordKey)
	return &Login{User: string(user), Password: string(password)}, err
}

// ConfiguredTLS builds the TLS configuration that the settings describe, or returns nil if they describe none.
func (s Site) ConfiguredTLS(ctx context.Context) (*tls.Config, error) {
	settings := s.Settings.TLS
	if settings == nil {
		return nil, nil
	}
	var authority, certificate, key []byte
	var err error
	if settings.CASecret != "" {
		if authority, err = s.SecretValue(ctx, settings.CASecret, "ca.crt"); err != nil {
			return nil, err
		}
	}
	if settings.ClientSecret != "" {
		if certificate, err = s.SecretValue(ctx, settings.ClientSecret, corev1.TLSCertKey); err != nil {
			return nil, err
		}
		if key, err = s.SecretValue(ctx, settings.ClientSecret, corev1.TLSPrivateKeyKey); err != nil {
			return nil, err
		}
	}
	config, err := NewTLS(authority, certificate, key)
	if err == nil {
		config.ServerName = settings.ServerName
	}
	return config, err
}

// NewTLS builds a client's TLS configuration from PEM. With no authority it trusts the system's.
func NewTLS(authority, certificate, key []byte) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(authority) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authority) {
			return nil, errors.New("the certificate authority holds no PEM certificate")
		}
	}
	if len(certificate) > 0 {
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("the client certificate is unusable: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// DNSName is a pod's name under its headless service, which certificates are issued for.
func DNSName(pod *corev1.Pod) string {
	if pod.Spec.Subdomain == "" {
		return pod.Name
	}
	return fmt.Sprintf("%s.%s.%s.svc.cluster.local", pod.Name, pod.Spec.Subdomain, pod.Namespace)
}
