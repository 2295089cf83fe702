package system

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// SettingsSuggester is a System that can suggest the settings for connecting to a cluster.
type SettingsSuggester interface {
	// Suggest returns config.Settings, completed with what it can learn from the pods and from failure, which is the
	// error from reading the cluster. It sends no credentials.
	Suggest(ctx context.Context, config ConnectConfig, failure error) Settings
}

// A suggested entry uses these placeholders for the names of Secrets, which only the user knows.
const (
	PlaceholderLoginSecret  = "YOUR-LOGIN-SECRET"
	PlaceholderCASecret     = "YOUR-CA-SECRET"
	PlaceholderClientSecret = "YOUR-CLIENT-SECRET"
)

// suggestTimeout limits a call of Suggest. It is short because the cluster has already failed to answer once.
const suggestTimeout = 3 * time.Second

// ProbeTLS returns the TLS settings to suggest for a port, or nil if the port does not use TLS. It sends only a
// handshake.
func (c ConnectConfig) ProbeTLS(ctx context.Context, pod *corev1.Pod, port int) *TLSSettings {
	conn, err := c.Kube.Dial(ctx, pod, port)
	if err != nil {
		return nil
	}
	defer conn.Close()
	var suggested *TLSSettings
	_ = tls.Client(conn, &tls.Config{ // the error is ignored, because the callbacks show how far the handshake got
		InsecureSkipVerify: true,
		VerifyConnection: func(tls.ConnectionState) error {
			suggested = &TLSSettings{CASecret: PlaceholderCASecret}
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			suggested = &TLSSettings{CASecret: PlaceholderCASecret, ClientSecret: PlaceholderClientSecret}
			return &tls.Certificate{}, nil
		},
	}).HandshakeContext(ctx)
	return suggested
}

// Advise returns discovered.Err, the error from reading a cluster, with a fix added. The fix is usually a configuration
// entry to paste. Advise adds no fix if an upgrade has recorded the cluster's id, because that shows that the
// configuration has worked before.
func (c *Catalog) Advise(ctx context.Context, snapshot observed.Snapshot, discovered *observed.DiscoveredCluster) error {
	if _, hasAdvice := errors.AsType[*observed.AdvisedError](discovered.Err); hasAdvice || discovered.Err == nil || discovered.Ref.ID != "" {
		return discovered.Err
	}
	if unlisted := snapshot.UnlistedControllers(discovered); discovered.HasOnlyControllers() && len(unlisted) > 0 {
		return &observed.AdvisedError{
			Err: fmt.Errorf("no broker in its namespace lists these KRaft controllers as voters: %s", wording.Enumerate(unlisted)),
			Fix: "Get their brokers running, because Decant asks the brokers about the controllers. " +
				"If these pods are brokers themselves, " +
				membership.BrokersAdvice(snapshot.Objects, discovered.Ref, unlisted) + " " + membership.NonMemberAdvice(snapshot, discovered, unlisted),
		}
	}
	if foreignAddress, ok := errors.AsType[*ForeignAddressError](discovered.Err); ok {
		withForeignBroker := &observed.DiscoveredCluster{Ref: discovered.Ref, Pods: discovered.Pods, Configured: discovered.Configured}
		withForeignBroker.State.Brokers = []observed.Broker{{Host: foreignAddress.Host, Alive: true}}
		if blockers := membership.UncountedBrokerBlockers(snapshot, withForeignBroker); len(blockers) > 0 {
			return &observed.AdvisedError{Err: errors.New(blockers[0].Message), Fix: blockers[0].Fix}
		}
	}
	config := c.connectConfig(discovered.Ref)
	config.Settings.Name, config.Settings.Namespace, config.Settings.System = discovered.Ref.Name, discovered.Ref.Namespace, discovered.Ref.System
	entry := config.Settings
	if suggester, ok := c.systemNamed(discovered.Ref.System).(SettingsSuggester); ok {
		ctx, cancel := context.WithTimeout(ctx, suggestTimeout)
		defer cancel()
		entry = suggester.Suggest(ctx, config, discovered.Err)
	}
	fix := "Check that the cluster's pods run, and that Decant may port-forward to them or reach them directly. "
	if discovered.Configured || len(discovered.Pods) == 0 {
		fix += "Check the port, TLS and credentials in the cluster's entry in the configuration, which should look like "
		return &observed.AdvisedError{Err: discovered.Err, Fix: fix + membership.FormatEntry(entry) + "."}
	}
	fix += "To give its port, TLS and credentials, complete " + membership.FormatEntry(entry) + " and add it to the configuration. "
	return &observed.AdvisedError{Err: discovered.Err, Fix: fix + membership.NonMemberAdvice(snapshot, discovered, discovered.Pods)}
}
