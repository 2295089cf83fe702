package notify

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/upgrade"
)

// Settings configure one receiver in the worker's configuration. The files are read at each send, so that they can be
// rotated.
type Settings struct {
	URL        string `json:"url"`
	URLFile    string `json:"urlFile"`
	SecretFile string `json:"secretFile"`
	// Events are the kinds of event to send. Alarms are always sent. If Events is unset, all kinds are sent.
	Events []upgrade.EventKind `json:"events"`
}

var eventKinds = []string{
	string(upgrade.EventStarted), string(upgrade.EventBlocked), string(upgrade.EventAwaitingApproval),
	string(upgrade.EventMachineReady), string(upgrade.EventAlarm), string(upgrade.EventEnded),
}

func (s Settings) validate() error {
	switch {
	case (s.URL == "") == (s.URLFile == ""):
		return errors.New("exactly one of url and urlFile is required")
	case s.URL != "" && !isHTTPURL(s.URL):
		return errors.New("url must be an http or https URL")
	case strings.Contains(s.URLFile, "://"):
		return errors.New("urlFile must be the path of a file that contains the URL")
	case s.SecretFile == "":
		return errors.New("secretFile is required, since every notification is signed")
	case strings.HasPrefix(s.SecretFile, secretPrefix):
		return errors.New("secretFile must be the path of a file that contains the secret")
	case s.Events != nil && len(s.Events) == 0:
		return errors.New("events is empty: leave it out for all events, or give [alarm] for alarms alone")
	}
	for _, kind := range s.Events {
		if !slices.Contains(eventKinds, string(kind)) {
			return fmt.Errorf("events: unknown kind %q; %s", kind, strictyaml.Suggest(string(kind), eventKinds))
		}
	}
	return nil
}

func (s Settings) wantsEvent(kind upgrade.EventKind) bool {
	return s.Events == nil || kind == upgrade.EventAlarm || slices.Contains(s.Events, kind)
}

func (s Settings) resolveURL() (string, error) {
	if s.URLFile == "" {
		return s.URL, nil
	}
	content, err := os.ReadFile(s.URLFile)
	if err != nil {
		return "", fmt.Errorf("reading the receiver's URL: %w", err)
	}
	address := strings.TrimSpace(string(content))
	if !isHTTPURL(address) {
		return "", fmt.Errorf("%s must contain one http or https URL", s.URLFile)
	}
	return address, nil
}

func isHTTPURL(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Hostname() != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}
