package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/strimzi"
)

// Suggest fills in a listener's port, and the TLS settings and the login that the listener needs. If the pod's
// configuration does not show them, it probes the port.
func (System) Suggest(ctx context.Context, config system.ConnectConfig, _ error) system.Settings {
	entry := config.Settings
	pods, err := config.BrokerPods(ctx)
	if err != nil {
		return entry
	}
	pod := &pods[0]
	if strimzi.ClusterOf(pod) != "" {
		if _, err := findEndpoint(ctx, config, pod); err != nil && !hasConfiguredCredentials(entry) {
			entry.KafkaUser = cmp.Or(entry.KafkaUser, "YOUR-KAFKA-USER")
		}
		return entry
	}
	server := readServerConfig(ctx, config, pod)
	var mechanisms []string
	var neededTLS *system.TLSSettings
	if listeners := candidateListeners(server.listeners(ctx), entry, guessClientPort(pod)); len(listeners) > 0 {
		l := listeners[0]
		entry.Port = l.port
		if l.usesSASL {
			mechanisms = server.mechanisms(ctx, l)
		}
		if l.usesTLS {
			neededTLS = &system.TLSSettings{CASecret: system.PlaceholderCASecret}
		}
		if server.requiresClientCertificate(ctx, l) {
			neededTLS.ClientSecret = system.PlaceholderClientSecret
		}
	} else {
		entry.Port = cmp.Or(entry.Port, guessClientPort(pod))
		neededTLS, mechanisms = probeListener(ctx, config, pod, entry.Port)
	}
	entry.TLS, entry.Auth = cmp.Or(entry.TLS, neededTLS), suggestAuth(entry.Auth, mechanisms)
	if entry.Auth != nil && entry.Auth.Mechanism == system.OAuthBearer && config.Settings.Auth == nil {
		// The token endpoint from the broker's configuration goes only into the suggestion, for the user to confirm.
		// Decant never sends a secret to an address that it read from a pod.
		if address := server.getOptional(ctx, "sasl.oauthbearer.token.endpoint.url"); system.IsTokenURL(address) {
			entry.Auth.TokenURL = address
		}
	}
	return entry
}

// suggestAuth returns the login to suggest for a listener that has the enabled mechanisms. It keeps a configured login,
// and changes its mechanism only if that mechanism is not enabled. If no login is configured, it suggests a placeholder
// Secret.
func suggestAuth(configured *system.AuthSettings, enabled []string) *system.AuthSettings {
	auth := *cmp.Or(configured, &system.AuthSettings{Secret: system.PlaceholderLoginSecret})
	if configured != nil && (auth.Mechanism == system.OAuthBearer || slices.Contains(enabled, cmp.Or(auth.Mechanism, system.ScramSHA512))) {
		return configured
	}
	for _, mechanism := range []string{system.ScramSHA512, system.ScramSHA256, system.Plain, system.OAuthBearer} {
		if slices.Contains(enabled, mechanism) && (configured == nil || mechanism != system.OAuthBearer) {
			auth.Mechanism = mechanism
			return &auth
		}
	}
	return configured
}

// probeListener finds out whether a port needs TLS, and which SASL mechanisms it has. It tries plaintext first, because a
// plaintext listener mistakes the start of a TLS handshake for the size of a huge request.
func probeListener(ctx context.Context, config system.ConnectConfig, pod *corev1.Pod, port int) (neededTLS *system.TLSSettings, mechanisms []string) {
	ask := func(wrap func(net.Conn) net.Conn) (answered bool) {
		conn, err := config.Kube.Dial(ctx, pod, port)
		if err != nil {
			return true // true, so that TLS is not tried: that dial would fail too
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		mechanisms, answered = askMechanisms(wrap(conn))
		return answered
	}
	if ask(func(conn net.Conn) net.Conn { return conn }) {
		return nil, mechanisms
	}
	neededTLS = config.ProbeTLS(ctx, pod, port)
	if neededTLS != nil {
		// Skipping verification is safe here: no secret is sent, and the answer only goes into a suggestion.
		ask(func(conn net.Conn) net.Conn { return tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) })
	}
	return neededTLS, mechanisms
}

// askMechanisms finds a listener's SASL mechanisms. It requests a mechanism that does not exist, and a listener with
// SASL then answers with the mechanisms that it has.
func askMechanisms(conn net.Conn) (mechanisms []string, answered bool) {
	const sizeAndCorrelationID, maxAnswerBytes = 8, 1 << 10
	request, answer := kmsg.NewPtrSASLHandshakeRequest(), kmsg.NewPtrSASLHandshakeResponse()
	request.Version, answer.Version, request.Mechanism = 1, 1, "DECANT-PROBE"
	header := make([]byte, sizeAndCorrelationID)
	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("decant")).AppendRequest(nil, request, 0)); err != nil {
		return nil, false
	}
	if _, err := io.ReadFull(conn, header); err != nil {
		return nil, false
	}
	size := binary.BigEndian.Uint32(header)
	if size < 4 || size > maxAnswerBytes {
		return nil, false
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(conn, body); err != nil || answer.ReadFrom(body) != nil {
		return nil, false
	}
	if answer.ErrorCode != kerr.UnsupportedSaslMechanism.Code {
		return nil, true
	}
	return answer.SupportedMechanisms, true
}
