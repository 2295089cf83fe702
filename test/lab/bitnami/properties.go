package bitnami

import (
	"fmt"
	"strings"

	"github.com/decant/decant/test/lab/kafka"
)

// serverProperties returns the ConfigMap's server.properties. It has no node id, and has placeholders for the address
// and the passwords. The init container fills these in.
func (r Release) serverProperties(set kafkaSet) string {
	var controllers, listeners []string
	for i := range r.Controllers {
		controllers = append(controllers, controllerAddress(i))
	}
	settings := map[string]any{
		"process.roles":                        set.roles(),
		"controller.listener.names":            "CONTROLLER",
		"controller.quorum.bootstrap.servers":  strings.Join(controllers, ","),
		"log.dir":                              dataDir,
		"logs.dir":                             "/opt/bitnami/kafka/logs",
		"sasl.enabled.mechanisms":              "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"sasl.mechanism.controller.protocol":   "PLAIN",
		"sasl.mechanism.inter.broker.protocol": "PLAIN",
	}
	addLogins(settings, "client", "", "")
	addLogins(settings, "internal", "inter_broker_user", "interbroker-password-placeholder")
	addLogins(settings, "controller", "controller_user", "controller-password-placeholder")
	protocols := "CONTROLLER:SASL_PLAINTEXT"
	if set.isBroker {
		listeners = []string{fmt.Sprintf("CLIENT://:%d", clientPort), fmt.Sprintf("INTERNAL://:%d", interBrokerPort)}
		protocols += ",CLIENT:SASL_PLAINTEXT,INTERNAL:SASL_PLAINTEXT"
		settings["advertised.listeners"] = strings.ReplaceAll(strings.Join(listeners, ","), "//", "//advertised-address-placeholder")
		settings["inter.broker.listener.name"] = "INTERNAL"
	}
	if r.ExternalAccess {
		addLogins(settings, "external", "", "")
		protocols += ",EXTERNAL:SASL_PLAINTEXT"
		if set.isBroker {
			listeners = append(listeners, fmt.Sprintf("EXTERNAL://:%d", externalPort))
		}
	}
	if set.isController {
		listeners = append(listeners, fmt.Sprintf("CONTROLLER://:%d", controllerPort))
	}
	settings["listeners"], settings["listener.security.protocol.map"] = strings.Join(listeners, ","), protocols
	return strings.TrimSuffix(kafka.FormatProperties(settings), "\n")
}

// addLogins adds the SASL settings of one listener, with which the listener accepts clientUser. If the argument user is
// not empty, the brokers and controllers also log in to each other on this listener as that user.
func addLogins(settings map[string]any, listener, user, password string) {
	var outgoingLogin, acceptedLogin string
	if user != "" {
		outgoingLogin, acceptedLogin = fmt.Sprintf(" username=%q password=%q", user, password), fmt.Sprintf(" user_%s=%q", user, password)
	}
	key := func(mechanism string) string {
		return "listener.name." + listener + "." + mechanism + ".sasl.jaas.config"
	}
	settings[key("plain")] = "org.apache.kafka.common.security.plain.PlainLoginModule required" + outgoingLogin + acceptedLogin + " user_" + clientUser + `="password-placeholder-0";`
	for _, mechanism := range []string{"scram-sha-256", "scram-sha-512"} {
		settings[key(mechanism)] = "org.apache.kafka.common.security.scram.ScramLoginModule required" + outgoingLogin + ";"
	}
}

func (s kafkaSet) roles() string {
	switch {
	case !s.isController:
		return "broker"
	case !s.isBroker:
		return "controller"
	}
	return "controller,broker"
}
