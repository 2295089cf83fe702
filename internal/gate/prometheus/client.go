package prometheus

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"

	"github.com/decant/decant/internal/telemetry"
)

const (
	maxResponseBytes = 32 << 20
	maxMessageLength = 300
)

var (
	errNotFound      = errors.New("404 Not Found")
	errNotPrometheus = errors.New("the answer is not from Prometheus' API: check url, and any login in front of it")
)

// client is the HTTP layer under the Prometheus library. The library's default client is not used, because it follows
// redirects, reads answers of any size, quotes the URL in its errors, and accepts empty answers and answers with
// warnings.
type client struct {
	base      *url.URL
	tokenFile string
	transport http.RoundTripper
}

func newAPI(settings Settings) (v1.API, error) {
	base, err := url.Parse(settings.URL)
	switch {
	case err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https":
		return nil, errors.New("url must be an http or https URL")
	case base.User != nil && settings.TokenFile != "":
		return nil, errors.New("give either a user in url or a tokenFile, not both")
	case base.Scheme != "https" && settings.CAFile != "":
		return nil, errors.New("caFile needs an https url")
	}
	base.Path = cmp.Or(base.Path, "/") // with an empty base path, JoinPath would return a relative path
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if settings.CAFile != "" {
		certificates, err := os.ReadFile(settings.CAFile)
		if err != nil {
			return nil, fmt.Errorf("caFile: %w", err)
		}
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(certificates) {
			return nil, errors.New("caFile contains no PEM certificate")
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	traced := &telemetry.Transport{Next: transport, Describe: describeRequest}
	return v1.NewAPI(&client{base: base, tokenFile: settings.TokenFile, transport: traced}), nil
}

// describeRequest describes a request for its span. It leaves out the configured path and query, which may contain a
// secret.
func describeRequest(request *http.Request) telemetry.Request {
	return telemetry.Request{System: "prometheus", Operation: path.Base(request.URL.Path), Server: request.URL.Host}
}

// URL returns an endpoint's URL without the user and the query of the configured URL. Those parts may be secret, and
// the library could re-encode them or quote them in an error. The method Do adds them to each request.
func (c *client) URL(endpoint string, _ map[string]string) *url.URL {
	target := c.base.JoinPath(endpoint)
	target.User, target.RawQuery = nil, ""
	if path.Base(endpoint) == "rules" {
		target.RawQuery = "type=alert" // recording rules would only add to the size of the answer
	}
	return target
}

// Do sends one request. It returns an error unless the answer is complete and successful.
func (c *client) Do(ctx context.Context, request *http.Request) (*http.Response, []byte, error) {
	request.URL.RawQuery = strings.Trim(request.URL.RawQuery+"&"+c.base.RawQuery, "&")
	if user := c.base.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	// The token is read for each call, so that it can be rotated during an upgrade.
	if c.tokenFile != "" {
		token, err := os.ReadFile(c.tokenFile)
		if err != nil {
			return nil, nil, fmt.Errorf("reading the token: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	// Unlike an http.Client, a bare transport follows no redirect and puts no URL in its errors.
	response, err := c.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	if err != nil {
		return nil, nil, err
	}
	return response, body, c.checkResponse(request, response.StatusCode, body)
}

func (c *client) checkResponse(request *http.Request, code int, body []byte) error {
	var envelope struct {
		Status, Error string
		Warnings      []string
		Data          *struct{}
	}
	decodeErr := json.Unmarshal(body, &envelope)
	switch {
	case code == http.StatusNotFound:
		return errNotFound
	case code/100 == 3:
		return fmt.Errorf("%d %s, and redirects are not followed", code, http.StatusText(code))
	case envelope.Status == "error":
		return fmt.Errorf("the server reports an error: %s", c.redact(envelope.Error, request))
	case code != http.StatusOK:
		return fmt.Errorf("%d %s", code, http.StatusText(code))
	case len(body) > maxResponseBytes:
		return fmt.Errorf("the answer is longer than %d MiB", maxResponseBytes>>20)
	case len(envelope.Warnings) > 0:
		return fmt.Errorf("the answer may be partial: %s", c.redact(envelope.Warnings[0], request))
	case decodeErr != nil || envelope.Status != "success" || envelope.Data == nil:
		return errNotPrometheus
	}
	return nil
}

// requestError adds the endpoint's name to an error. It substitutes errNotPrometheus for the library's decoding errors,
// because they may quote the answer.
func requestError(endpoint string, err error) error {
	if _, undecodable := errors.AsType[*v1.Error](err); undecodable {
		err = errNotPrometheus
	}
	return fmt.Errorf("asking Prometheus for /api/v1/%s: %w", endpoint, err)
}

// redact shortens a message from the server, and removes any of the request's credentials that the message echoes.
func (c *client) redact(message string, request *http.Request) string {
	_, credential, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	user, password, _ := request.BasicAuth()
	secrets := []string{credential, user, password, c.base.User.String(), c.base.RawQuery}
	for pair := range strings.SplitSeq(c.base.RawQuery, "&") {
		value := pair[strings.Index(pair, "=")+1:]
		unescaped, _ := url.QueryUnescape(value) // empty if the escapes are invalid
		secrets = append(secrets, value, unescaped)
	}
	// The longest secret is replaced first, since it may contain a shorter one.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var replacements []string
	for _, secret := range secrets {
		if secret != "" {
			replacements = append(replacements, secret, "[hidden]")
		}
	}
	return fmt.Sprintf("%.*s", maxMessageLength, strings.NewReplacer(replacements...).Replace(message))
}
