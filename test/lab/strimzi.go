package lab

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab/strimzi"
)

const strimziConfig = "clusters: [{name: " + strimzi.Cluster + ", namespace: " + Namespace + ", system: kafka, kafkaUser: " + strimzi.CertificateUser + "}]\n"

// startStrimzi starts the fake Strimzi operator, which creates Kafka's pods and PVCs. Unless installation.UseExample
// is set, it also starts a fake of Drain Cleaner, which is Strimzi's eviction webhook.
func (l *Lab) startStrimzi(ctx context.Context, installation strimzi.Installation) error {
	l.Strimzi = &strimzi.Operator{
		Installation: installation, Client: l.Client, Dynamic: l.Dynamic, CreateMissing: l.create, Pods: l.informers.Core().V1().Pods().Lister(),
		KafkaClientOptions: l.Kafka.ClientOptions(), NodeSelector: brokerNodeSelector(), Log: l.log,
	}
	if err := l.runOperator(ctx, l.Strimzi); err != nil || installation.UseExample {
		return err
	}
	return l.startDrainCleaner(ctx)
}

func (l *Lab) startDrainCleaner(ctx context.Context) error {
	authority := l.controlPlane.Authority
	pair, err := authority.IssueServerCert(l.network.Host())
	if err != nil {
		return err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", net.JoinHostPort(l.network.Host(), "0"), &tls.Config{Certificates: []tls.Certificate{certificate}})
	if err != nil {
		return err
	}
	server := &http.Server{Handler: strimzi.AdmissionFunc(l.Strimzi.ReviewEviction), ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // ends only through Close
	l.onDown(func() { _ = server.Close() })
	webhook := strimzi.EvictionWebhook("strimzi-drain-cleaner", "https://"+listener.Addr().String()+"/drainer", authority.Cert())
	_, err = l.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, webhook, metav1.CreateOptions{})
	return err
}
