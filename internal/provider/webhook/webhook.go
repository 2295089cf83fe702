// Package webhook is the provider that leaves the work on machines to the user's own HTTP service.
// docs/reference/providers.md defines the protocol.
package webhook

import (
	"cmp"
	"context"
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

	"github.com/hashicorp/go-retryablehttp"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/telemetry"
)

const (
	callTimeout   = 30 * time.Second
	maxReplyBytes = 64 << 10
)

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	URL       string              `json:"url"`
	Action    model.MachineAction `json:"action"`
	TokenFile string              `json:"tokenFile"`
	// NodeSelector selects the nodes whose machines the service manages.
	NodeSelector string `json:"nodeSelector"`
}

// Webhook passes each call to the user's service. Its errors never contain the URL or the token, because either may be
// secret.
type Webhook struct {
	settings     Settings
	base         *url.URL
	nodeSelector labels.Selector
	client       *retryablehttp.Client
}

var (
	_ provider.Provider         = (*Webhook)(nil)
	_ provider.AccessProber     = (*Webhook)(nil)
	_ provider.OwnershipChecker = (*Webhook)(nil)
)

// New validates the settings and returns the provider. It makes no request.
func New(settings Settings) (*Webhook, error) {
	base, err := url.Parse(settings.URL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("url must be an http or https URL")
	}
	if settings.Action != model.MachineReplace && settings.Action != model.MachineReboot {
		return nil, fmt.Errorf("action must be %s or %s", model.MachineReplace, model.MachineReboot)
	}
	nodeSelector, err := labels.Parse(settings.NodeSelector)
	if err != nil {
		return nil, fmt.Errorf("nodeSelector: %w", err)
	}
	client := retryablehttp.NewClient()
	client.Logger, client.ErrorHandler = nil, retryablehttp.PassthroughErrorHandler
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = 2, 200*time.Millisecond, 2*time.Second
	// Limit the wait between retries. The default backoff obeys a Retry-After of any length, and the upgrade's status
	// can show the failure only after the call has returned.
	client.Backoff = func(minWait, maxWait time.Duration, attempt int, response *http.Response) time.Duration {
		return min(maxWait, retryablehttp.DefaultBackoff(minWait, maxWait, attempt, response))
	}
	client.HTTPClient.Timeout = callTimeout
	client.HTTPClient.Transport = &telemetry.Transport{Next: client.HTTPClient.Transport, Describe: describeRequest, Propagate: true}
	client.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Webhook{settings: settings, base: base, nodeSelector: nodeSelector, client: client}, nil
}

// describeRequest describes a request for tracing. It includes only the host and the last part of the path, because the
// rest of the URL may contain a secret.
func describeRequest(request *http.Request) telemetry.Request {
	verb := path.Base(request.URL.Path)
	return telemetry.Request{System: "webhook", Operation: verb, Server: request.URL.Host, Writes: verb != "state"}
}

// Action returns the action that the settings declare.
func (w *Webhook) Action() model.MachineAction { return w.settings.Action }

type request struct {
	Like    *model.Machine `json:"like,omitempty"`
	Machine *model.Machine `json:"machine,omitempty"`
}

type reply struct {
	Node    string         `json:"node"`
	State   provider.State `json:"state"`
	Message string         `json:"message"`
	status  int
}

// Add asks for a new machine that resembles oldMachine.
func (w *Webhook) Add(ctx context.Context, key string, oldMachine model.Machine) (string, error) {
	answer, err := w.call(ctx, "add", key, request{Like: &oldMachine})
	if err != nil || answer.status == http.StatusAccepted {
		return "", err
	}
	if len(validation.IsDNS1123Subdomain(answer.Node)) > 0 {
		return "", errors.New("the webhook answered /add without a valid node name")
	}
	return answer.Node, nil
}

// Remove asks for the machine's removal.
func (w *Webhook) Remove(ctx context.Context, key string, machine model.Machine) error {
	_, err := w.call(ctx, "remove", key, request{Machine: &machine})
	return err
}

// Reboot asks for the machine's reboot.
func (w *Webhook) Reboot(ctx context.Context, key string, machine model.Machine) error {
	_, err := w.call(ctx, "reboot", key, request{Machine: &machine})
	return err
}

// State asks for the machine's state. It returns Gone only if the service answers "gone". A 404 is an error, because it
// may come from a proxy.
func (w *Webhook) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	answer, err := w.call(ctx, "state", "", request{Machine: &machine})
	if err != nil {
		return "", err
	}
	if !slices.Contains([]provider.State{provider.Pending, provider.Running, provider.Off, provider.Gone}, answer.State) {
		return "", errors.New("the webhook answered /state with none of pending, running, off and gone")
	}
	return answer.State, nil
}

func (w *Webhook) call(ctx context.Context, verb, key string, body request) (reply, error) {
	token, err := w.readToken()
	if err != nil {
		return reply{}, err
	}
	answer, err := w.post(ctx, verb, key, token, body)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	if err != nil {
		return reply{}, fmt.Errorf("calling the webhook's /%s: %w", verb, err)
	}
	if answer.status/100 == 2 {
		return answer, nil
	}
	message := w.redact(cmp.Or(answer.Message, http.StatusText(answer.status)), verb, token)
	message = fmt.Sprintf("the webhook answered /%s with %d: %.*s", verb, answer.status, provider.MaxQuoteLength, message)
	if answer.status >= http.StatusInternalServerError || answer.status == http.StatusTooManyRequests {
		return reply{}, errors.New(message)
	}
	return reply{}, &provider.Refusal{Message: message}
}

// redact removes the token and the URL from a message. A service may echo them, as web frameworks do in their 404
// responses.
func (w *Webhook) redact(message, verb, token string) string {
	if token != "" {
		message = strings.ReplaceAll(message, token, "[token]")
	}
	if w.base.RawQuery != "" {
		message = strings.ReplaceAll(message, "?"+w.base.RawQuery, "")
	}
	if path := strings.Trim(w.base.EscapedPath(), "/"); path != "" {
		message = strings.ReplaceAll(message, path+"/"+verb, "[url]/"+verb)
	}
	return message
}

func (w *Webhook) post(ctx context.Context, verb, key, token string, body request) (reply, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return reply{}, err
	}
	httpRequest, err := retryablehttp.NewRequestWithContext(ctx, http.MethodPost, w.base.JoinPath(verb).String(), encoded)
	if err != nil {
		return reply{}, err
	}
	httpRequest.Header.Set("Content-Type", "application/json")
	if key != "" {
		httpRequest.Header.Set("Idempotency-Key", key)
	}
	if token != "" {
		httpRequest.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := w.client.Do(httpRequest)
	if response == nil {
		return reply{}, err
	}
	defer response.Body.Close()
	answer := reply{status: response.StatusCode}
	// Ignore a decoding error, because most replies need no body. A caller that needs a field checks that field.
	_ = json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&answer)
	return answer, nil
}

// readToken reads the token file. It is read for each call, so that the token can be rotated during an upgrade.
func (w *Webhook) readToken() (string, error) {
	if w.settings.TokenFile == "" {
		return "", nil
	}
	token, err := os.ReadFile(w.settings.TokenFile)
	if err != nil {
		return "", fmt.Errorf("reading the webhook's token: %w", err)
	}
	return strings.TrimSpace(string(token)), nil
}

// StateIfOwned returns the machine's state, or Foreign if nodeSelector does not match the node. If no nodeSelector is
// configured, it also turns the answer "gone" into Foreign, because a service answers "gone" for a machine that it
// never managed too.
func (w *Webhook) StateIfOwned(ctx context.Context, machine model.Machine) (provider.State, error) {
	if !w.nodeSelector.Matches(labels.Set(machine.Labels)) {
		return provider.Foreign, nil
	}
	state, err := w.State(ctx, machine)
	if state == provider.Gone && w.nodeSelector.Empty() {
		return provider.Foreign, nil
	}
	return state, err
}

// placeholderMachine is the machine that Probe asks about. It does not exist, so the probe is harmless even if the
// service mistakes /state for a command.
var placeholderMachine = model.Machine{Node: "decant-doctor-no-such-node"}

// Probe calls /state, which is the protocol's only read.
func (w *Webhook) Probe(ctx context.Context) (provider.ProbeResult, error) {
	state, err := w.State(ctx, placeholderMachine)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	result := provider.ProbeResult{Checked: "the webhook answers /state", NotChecked: "/add and /remove"}
	if w.Action() == model.MachineReboot {
		result.NotChecked = "/reboot"
	}
	if state != provider.Gone {
		result.Warnings = []string{fmt.Sprintf("The webhook reports the nonexistent machine %s as %s, but the protocol requires gone.",
			placeholderMachine.Node, state)}
	}
	return result, nil
}
