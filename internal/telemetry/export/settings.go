package export

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	exporterVariable   = "OTEL_TRACES_EXPORTER"
	disabledVariable   = "OTEL_SDK_DISABLED"
	samplerVariable    = "OTEL_TRACES_SAMPLER"
	batchDelayVariable = "OTEL_BSP_SCHEDULE_DELAY"
	queueSizeVariable  = "OTEL_BSP_MAX_QUEUE_SIZE"
)

// otlpVariables returns the names of the two environment variables for a setting of the OTLP exporter. The first is
// only for traces, and takes precedence. The second is for traces, metrics and logs alike.
func otlpVariables(setting string) []string {
	return []string{"OTEL_EXPORTER_OTLP_TRACES_" + setting, "OTEL_EXPORTER_OTLP_" + setting}
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func otlpSetting(setting string) string {
	names := otlpVariables(setting)
	return cmp.Or(getenv(names[0]), getenv(names[1]))
}

// rule is a check that each of the named environment variables must pass, if it is set.
type rule struct {
	names []string
	check func(value string) error
}

// isTracingEnabled reports whether the environment variables turn tracing on, and returns an error if one is invalid.
// The validation is not left to the SDK, which would fall back to a default and print the bad value. That value may be
// a secret, so the errors here quote only values that cannot be secret.
func isTracingEnabled() (bool, error) {
	err := checkRules(rule{[]string{disabledVariable}, oneOf("true", "false")})
	if err != nil || strings.EqualFold(getenv(disabledVariable), "true") {
		return false, err
	}
	if err := checkRules(rule{[]string{exporterVariable}, oneOf("otlp", "none")}); err != nil {
		return false, err
	}
	exporter := getenv(exporterVariable)
	if strings.EqualFold(exporter, "none") || exporter == "" && otlpSetting("ENDPOINT") == "" {
		return false, nil
	}
	err = checkRules(
		rule{otlpVariables("ENDPOINT"), checkEndpoint},
		rule{otlpVariables("HEADERS"), checkPairs(httpguts.ValidHeaderFieldName)},
		rule{otlpVariables("COMPRESSION"), oneOf("gzip", "none")},
		rule{otlpVariables("INSECURE"), oneOf("true", "false")},
		rule{otlpVariables("CERTIFICATE"), checkCAFile},
		rule{append(otlpVariables("TIMEOUT"), batchDelayVariable, queueSizeVariable,
			"OTEL_BSP_EXPORT_TIMEOUT", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"), checkWholeNumber},
		rule{[]string{"OTEL_RESOURCE_ATTRIBUTES"}, checkPairs(func(name string) bool { return name != "" })},
		rule{[]string{samplerVariable}, oneOf("always_on", "always_off", "traceidratio",
			"parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio")},
		rule{[]string{samplerVariable + "_ARG"}, checkRatio},
		rule{otlpVariables("PROTOCOL"), checkProtocol},
	)
	err = cmp.Or(err, checkClientCertificates())
	return err == nil, err
}

func checkRules(rules ...rule) error {
	for _, r := range rules {
		for _, name := range r.names {
			if value := getenv(name); value != "" {
				if err := r.check(value); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
		}
	}
	return nil
}

func oneOf(choices ...string) func(string) error {
	return func(value string) error {
		if !slices.Contains(choices, strings.ToLower(value)) {
			return fmt.Errorf("%.40q is not one of %s", value, strings.Join(choices, ", "))
		}
		return nil
	}
}

// checkProtocol checks the protocol that is in effect for traces. If OTEL_EXPORTER_OTLP_TRACES_PROTOCOL overrides
// OTEL_EXPORTER_OTLP_PROTOCOL, the overridden variable applies only to metrics and logs, and may have any value.
func checkProtocol(value string) error {
	if value != otlpSetting("PROTOCOL") {
		return nil
	}
	return oneOf("http/protobuf", "grpc")(value)
}

func checkEndpoint(value string) error {
	endpoint, err := url.Parse(value)
	switch {
	case err != nil || endpoint.Hostname() == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https":
		return errors.New("it must be an http or https URL, such as http://collector:4318")
	case endpoint.User != nil || endpoint.RawQuery != "":
		return errors.New("the exporter ignores a URL's user and query; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	return nil
}

func checkPairs(validName func(string) bool) func(string) error {
	return func(list string) error {
		for i, pair := range strings.Split(list, ",") {
			name, encoded, found := strings.Cut(pair, "=")
			value, err := url.PathUnescape(encoded)
			if !found || err != nil || !validName(strings.TrimSpace(name)) || !httpguts.ValidHeaderFieldValue(value) {
				return fmt.Errorf("item %d is not name=value; put commas between the items, and percent-encode the values", i+1)
			}
		}
		return nil
	}
}

func checkWholeNumber(value string) error {
	if count, err := strconv.ParseInt(value, 10, 32); err != nil || count < 0 {
		return fmt.Errorf("%.40q is not a whole number; a time is in milliseconds, without its unit", value)
	}
	return nil
}

func checkRatio(value string) error {
	if !strings.HasSuffix(strings.ToLower(getenv(samplerVariable)), "traceidratio") {
		return nil
	}
	if ratio, err := strconv.ParseFloat(value, 64); err == nil && ratio >= 0 && ratio <= 1 {
		return nil
	}
	return fmt.Errorf("%.40q is not a number from 0 to 1", value)
}

func checkCAFile(path string) error {
	certificates, err := os.ReadFile(path)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(certificates) {
		return errors.New("the file contains no PEM certificate")
	}
	return withoutPath(err)
}

func checkClientCertificates() error {
	keys := otlpVariables("CLIENT_KEY")
	for i, certificate := range otlpVariables("CLIENT_CERTIFICATE") {
		if getenv(certificate)+getenv(keys[i]) == "" {
			continue
		}
		if _, err := tls.LoadX509KeyPair(getenv(certificate), getenv(keys[i])); err != nil {
			return fmt.Errorf("%s and %s: %w", certificate, keys[i], withoutPath(err))
		}
	}
	return nil
}

// withoutPath removes the path from a file error, because somebody may have put the private key itself, instead of its
// path, in the variable.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return fmt.Errorf("cannot read the file: %w", failure.Err)
	}
	return err
}

// secrets returns the parts of the settings that must be removed from the collector's errors.
func secrets() (found []string) {
	if endpoint, err := url.Parse(otlpSetting("ENDPOINT")); err == nil {
		found = append(found, strings.Trim(strings.TrimSuffix(endpoint.EscapedPath(), "/v1/traces"), "/"))
	}
	for pair := range strings.SplitSeq(otlpSetting("HEADERS"), ",") {
		_, encoded, _ := strings.Cut(pair, "=")
		value, _ := url.PathUnescape(encoded) // isTracingEnabled has validated the value
		found = append(found, strings.Fields(value)...)
	}
	const minLength = 6 // redacting a short value, such as a tenant's number, would garble the message
	return slices.DeleteFunc(found, func(secret string) bool { return len(secret) < minLength })
}
