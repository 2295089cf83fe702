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

	"github.com/decant/decant/internal/telemetry"
)

const (
	maxResponseBytes = 32 << 20
	maxMessageLength = 300
)

var errNotFound = errors.New("404 Not Found")

// api calls Prometheus' HTTP API. It uses a bare transport, which follows no redirect and puts no URL in an error.
type api struct {
	base      *url.URL
	tokenFile string
	transport http.RoundTripper
}

func newAPI(settings Settings) (*api, error) {
	base, err := url.Parse(settings.URL)
	switch {
	case err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https":
		return nil, errors.New("url must be an http or https URL")
	case base.User != nil && settings.TokenFile != "":
		return nil, errors.New("give either a user in url or a tokenFile, not both")
	case base.Scheme != "https" && settings.CAFile != "":
		return nil, errors.New("caFile needs an https url")
	}
	base.Path = cmp.Or(base.Path, "/") // or else JoinPath gives a relative path
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if settings.CAFile != "" {
		certificates, err := os.ReadFile(settings.CAFile)
		if err != nil {
			return nil, fmt.Errorf("caFile: %w", err)
		}
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(certificates) {
			return nil, errors.New("caFile holds no PEM certificate")
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &api{base: base, tokenFile: settings.TokenFile, transport: &telemetry.Transport{Next: transport, Describe: describeRequest}}, nil
}

// describeRequest leaves out the URL's own path and query, which may hold a secret.
func describeRequest(request *http.Request) telemetry.Request {
	return telemetry.Request{System: "prometheus", Operation: path.Base(request.URL.Path), Server: request.URL.Host}
}

func (a *api) get(ctx context.Context, path, query string, data any) error {
	request, err := a.request(ctx, path, query)
	if err == nil {
		err = a.send(request, data)
	}
	if err != nil {
		return fmt.Errorf("asking Prometheus for /api/v1/%s: %w", path, err)
	}
	return nil
}

func (a *api) request(ctx context.Context, path, query string) (*http.Request, error) {
	target := a.base.JoinPath("api/v1", path)
	target.RawQuery = strings.Trim(query+"&"+target.RawQuery, "&")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, errors.New("url is not valid")
	}
	if user := a.base.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	// The token is read for each call, so that it can be rotated during an upgrade.
	if a.tokenFile != "" {
		token, err := os.ReadFile(a.tokenFile)
		if err != nil {
			return nil, fmt.Errorf("reading the token: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	return request, nil
}

func (a *api) send(request *http.Request, data any) error {
	response, err := a.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	if err != nil {
		return err
	}
	var reply struct {
		Status   string          `json:"status"`
		Error    string          `json:"error"`
		Warnings []string        `json:"warnings"`
		Data     json.RawMessage `json:"data"`
	}
	malformed := json.Unmarshal(body, &reply)
	switch code := response.StatusCode; {
	case code == http.StatusNotFound:
		return errNotFound
	case code/100 == 3:
		return fmt.Errorf("%d %s, and redirects are not followed", code, http.StatusText(code))
	case reply.Status == "error":
		return fmt.Errorf("it reports an error: %s", a.redact(reply.Error, request))
	case code != http.StatusOK:
		return fmt.Errorf("%d %s", code, http.StatusText(code))
	case len(body) > maxResponseBytes:
		return fmt.Errorf("the answer is longer than %d MiB", maxResponseBytes>>20)
	case len(reply.Warnings) > 0:
		return fmt.Errorf("the answer may be partial: %s", a.redact(reply.Warnings[0], request))
	case malformed != nil || reply.Status != "success" || string(reply.Data) == "null" || json.Unmarshal(reply.Data, data) != nil:
		return errors.New("the answer is not from Prometheus' API: check url, and any login in front of it")
	}
	return nil
}

// redact shortens a server's message and removes what it may echo of the request.
func (a *api) redact(message string, request *http.Request) string {
	_, credential, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	user, password, _ := request.BasicAuth()
	secrets := []string{credential, user, password, a.base.User.String(), a.base.RawQuery}
	for pair := range strings.SplitSeq(a.base.RawQuery, "&") {
		value := pair[strings.Index(pair, "=")+1:]
		plain, _ := url.QueryUnescape(value) // empty if there is no other form
		secrets = append(secrets, value, plain)
	}
	// Longest first, since one may hold another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var replacements []string
	for _, secret := range secrets {
		if secret != "" {
			replacements = append(replacements, secret, "[hidden]")
		}
	}
	return fmt.Sprintf("%.*s", maxMessageLength, strings.NewReplacer(replacements...).Replace(message))
}
