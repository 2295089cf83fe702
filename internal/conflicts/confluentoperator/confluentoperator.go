// Package confluentoperator says how to pause Confluent for Kubernetes.
package confluentoperator

import (
	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/upgrade"
)

// Operators says how to pause the operator for a custom resource of the kind `Kafka`.
var Operators = []controller.Operator{{
	ReportedAs: upgrade.RivalConfluentOperator, Group: "platform.confluent.io", Kind: "Kafka", Resource: "kafkas",
	Annotations: map[string]string{"platform.confluent.io/block-reconcile": "true"},
}}
