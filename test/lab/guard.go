package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func validateGuardAddress(address string) error {
	if address == "" {
		return nil
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil || port == "" || port == "0" || host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return fmt.Errorf("the guard's address is %q: give a loopback address and a port, such as 127.0.0.1:8443", address)
	}
	return nil
}

// registerGuard registers the guard as a validating webhook, and adds the guard's certificate and secret to the
// worker's configuration. The worker does not have to be running yet.
func (l *Lab) registerGuard(ctx context.Context) error {
	if l.options.Guard == "" {
		return nil
	}
	host, _, _ := net.SplitHostPort(l.options.Guard)
	pair, err := l.controlPlane.Authority.IssueServerCert(host)
	if err != nil {
		return err
	}
	config, err := os.ReadFile(l.ConfigFile)
	cert, key, secretFile := l.statePath("guard.crt"), l.statePath("guard.key"), l.statePath("guard.secret")
	secret := strings.ToLower(rand.Text() + rand.Text())
	config = fmt.Appendf(config, "guard: {certFile: %q, keyFile: %q, secretFile: %q}\n", cert, key, secretFile)
	err = errors.Join(err,
		os.WriteFile(cert, pair.Cert, 0o600),
		os.WriteFile(key, pair.Key, 0o600),
		os.WriteFile(secretFile, []byte(secret), 0o600),
		os.WriteFile(l.ConfigFile, config, 0o600),
	)
	if err != nil {
		return err
	}
	_, err = l.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "lab-guard"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "guard.decant.invalid",
			ClientConfig: admissionv1.WebhookClientConfig{
				URL: new("https://" + l.options.Guard + "/evictions/" + secret), CABundle: l.controlPlane.Authority.Cert(),
			},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
			}},
			// 30 s is the longest timeout that Kubernetes allows. A timeout lets the eviction through, and on a busy
			// machine a shorter timeout could expire before the guard has finished its final proof.
			TimeoutSeconds: new(int32(30)),
			FailurePolicy:  new(admissionv1.Ignore), SideEffects: new(admissionv1.SideEffectClassNoneOnDryRun), AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	return err
}
