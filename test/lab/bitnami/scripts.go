package bitnami

import "fmt"

// The scripts in this file behave like the chart's scripts, and use the same variables, files and placeholders.

// discoveryScript waits for the address of the pod's load balancer. It fails after a minute, and the kubelet then
// restarts it.
const discoveryScript = `SVC_NAME="${MY_POD_NAME}-external"
if [[ "$AUTODISCOVERY_SERVICE_TYPE" != LoadBalancer ]]; then
  echo "the lab discovers only load balancers"
  exit 1
fi
for attempt in {1..12}; do
  address=$(kubectl get service "$SVC_NAME" --namespace "$MY_POD_NAMESPACE" --output 'jsonpath={.status.loadBalancer.ingress[0].ip}') || true
  if [[ -n "$address" ]]; then
    echo "$address" > /shared/external-host.txt
    exit 0
  fi
  echo "attempt $attempt: Service $SVC_NAME has no address"
  sleep 5
done
exit 1
`

const prepareScriptTemplate = `. /opt/bitnami/scripts/libkafka.sh
cp /configmaps/server.properties "$KAFKA_CONF_FILE"

# A pod's name ends in ROLE-ORDINAL, and the role names its headless Service.
POD_ID="${MY_POD_NAME##*-}"
set_name="${MY_POD_NAME%%-*}"
POD_ROLE="${set_name##*-}"
domain="${MY_POD_NAMESPACE}.svc.${CLUSTER_DOMAIN}"
replace_in_file "$KAFKA_CONF_FILE" advertised-address-placeholder "${MY_POD_NAME}.${KAFKA_FULLNAME}-${POD_ROLE}-headless.${domain}"

# Prints the value of key $1 in the disk's meta.properties, or $2 if the disk is empty.
from_disk() {
  if [[ -f /bitnami/kafka/data/meta.properties ]]; then
    sed -n "s/^$1=//p" /bitnami/kafka/data/meta.properties
  else
    echo "$2"
  fi
}
kafka_server_conf_set node.id "$(from_disk node.id $((POD_ID + KAFKA_MIN_ID)))"

# A controller on an empty disk gets its original directory id.
if [[ controller == *"$POD_ROLE"* ]]; then
  voters=""
  for voter in {0..%d}; do
    variable="KAFKA_CONTROLLER_${voter}_DIR_ID"
    directory="${!variable}"
    if ((voter == POD_ID)); then
      directory="$(from_disk directory.id "$directory")"
    fi
    voters+=",${voter}@${KAFKA_FULLNAME}-${POD_ROLE}-${voter}.${KAFKA_CONTROLLER_SVC_NAME}.${domain}:${KAFKA_CONTROLLER_PORT}:${directory}"
  done
  echo "${voters#,}" > /shared/initial-controllers.txt
fi
%s
replace_in_file "$KAFKA_CONF_FILE" interbroker-password-placeholder "$(cat "$KAFKA_INTER_BROKER_PASSWORD_FILE")"
replace_in_file "$KAFKA_CONF_FILE" controller-password-placeholder "$(cat "$KAFKA_CONTROLLER_PASSWORD_FILE")"
index=0
for password in $(tr ',;' '  ' < "$KAFKA_CLIENT_PASSWORDS_FILE"); do
  replace_in_file "$KAFKA_CONF_FILE" "password-placeholder-$((index++))\"" "${password}\""
done
[[ ! -f /secret-config/server-secret.properties ]] || cat /secret-config/server-secret.properties >> "$KAFKA_CONF_FILE"
`

const advertiseExternalScript = `
outside="${EXTERNAL_ACCESS_LISTENER_NAME}://$(cat /shared/external-host.txt):${EXTERNAL_ACCESS_PORT}"
replace_in_file "$KAFKA_CONF_FILE" '^advertised\.listeners=.+' "&,${outside}"
`

func prepareScript(controllers int, external bool) string {
	var advertise string
	if external {
		advertise = advertiseExternalScript
	}
	return fmt.Sprintf(prepareScriptTemplate, controllers-1, advertise)
}

// libKafkaScript defines the image's shell functions that prepareScriptTemplate calls.
const libKafkaScript = `replace_in_file() { sed -E -i "s|$2|$3|g" "$1"; }
kafka_server_conf_set() {
  sed -i "/^$1=/d" "$KAFKA_CONF_FILE"
  printf '\n%s=%s' "$1" "$2" >> "$KAFKA_CONF_FILE"
}
`

// kubectlScript runs the real kubectl. It fails if there is no kubeconfig, because kubectl would otherwise connect to
// its default port on the host that runs the lab.
const kubectlScript = `#!/bin/sh
[ -n "$KUBECONFIG" ] || { echo "kubectl: the pod mounts no ServiceAccount token" >&2; exit 1; }
exec "$LAB_TOOLS/kubectl" "$@"
`
