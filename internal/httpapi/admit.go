package httpapi

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

const (
	idempotencyKeyHeader = "Idempotency-Key"
	// maxIDLength is Temporal's limit on the length of a workflow id.
	maxIDLength = 1000
)

// admittedCall is an HTTP request that has been authenticated and authorized, with its body.
type admittedCall struct {
	// callerName is recorded in the upgrade as the author of each start and signal.
	callerName string
	upgrades   *starter.Client
	header     http.Header
	body       []byte
}

// caller is the owner of a token. role is set if the token is a static token, from the token file. user is set if
// Kubernetes authenticated the token.
type caller struct {
	name string
	role role
	user *authenticationv1.UserInfo
}

// permission is what a route requires of its caller. A Kubernetes user needs RBAC permission for the verb on the
// resource. A static token with the role "operator" may call every route. A static token with the role "reader" may
// call a route only if allowReaders is set.
type permission struct {
	verb, resource, subresource string
	allowReaders                bool
}

func (p permission) String() string {
	return strings.TrimSuffix(p.verb+" "+p.resource+"/"+p.subresource, "/")
}

// admit authenticates and authorizes a request, and checks its query. It reads the body only after those checks pass.
func (s *server) admit(w http.ResponseWriter, r *http.Request, required permission, operation *huma.Operation) (admittedCall, error) {
	identity, err := s.authenticate(r)
	if err != nil {
		return admittedCall{}, err
	}
	id := r.PathValue("id")
	if len(id) > maxIDLength || !utf8.ValidString(id) {
		return admittedCall{}, starter.ErrNotFound
	}
	if err := s.authorize(r, identity, required, id); err != nil {
		return admittedCall{}, err
	}
	if err := checkQuery(r.URL.RawQuery, operation); err != nil {
		return admittedCall{}, err
	}
	body, err := readBody(w, r)
	return admittedCall{callerName: identity.name, upgrades: s.Upgrades.As(identity.name), header: r.Header, body: body}, err
}

// authenticate identifies the caller, and counts the request against the caller's rate limit.
func (s *server) authenticate(r *http.Request) (caller, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return caller{}, newProblem(http.StatusUnauthorized, "send a token in the header Authorization: Bearer TOKEN").
			withHeader("WWW-Authenticate", "Bearer")
	}
	identity, err := s.identify(r, token)
	if err == nil && !s.callerLimits.allow(identity.name) {
		return caller{}, tooManyRequests("%s is over the limit of %d calls a second", identity.name, callerRate)
	}
	return identity, err
}

func (s *server) identify(r *http.Request, token string) (caller, error) {
	identity, found, fileErr := s.tokens.find(token)
	if found {
		return identity, nil
	}
	user, err := s.reviewer.identify(r.Context(), token, sourceAddress(r))
	switch {
	case err != nil:
		return caller{}, err
	case user != nil:
		return caller{name: user.Username, user: user}, nil
	case fileErr != nil:
		return caller{}, unavailable("the token file cannot be used; the worker's log says why")
	}
	return caller{}, newProblem(http.StatusUnauthorized, "the token is not valid").withHeader("WWW-Authenticate", `Bearer error="invalid_token"`)
}

func (s *server) authorize(r *http.Request, identity caller, required permission, id string) error {
	if identity.user == nil {
		if identity.role == roleOperator || required.allowReaders {
			return nil
		}
		return newProblem(http.StatusForbidden, "%s is a %s, and this call needs an %s", identity.name, identity.role, roleOperator)
	}
	allowed, err := s.reviewer.allows(r.Context(), *identity.user, required, id)
	if err == nil && !allowed {
		return newProblem(http.StatusForbidden, "%s may not %s in the API group %s", identity.name, required, apiGroup)
	}
	return err
}

// checkQuery rejects unknown and repeated query parameters. Ignoring an unknown parameter would be dangerous: a call
// with ?dryRun=true would start a real upgrade.
func checkQuery(raw string, operation *huma.Operation) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return upgrade.BadInput("bad query: %v", err)
	}
	parameters := lists.Filter(operation.Parameters, func(p *huma.Param) bool { return p.In == "query" })
	known := lists.Map(parameters, func(p *huma.Param) string { return p.Name })
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case len(known) == 0:
			return upgrade.BadInput("unknown query parameter %q; this call takes none", name)
		case !slices.Contains(known, name):
			return upgrade.BadInput("unknown query parameter %q; %s", name, strictyaml.Suggest(name, known))
		case len(query[name]) > 1:
			return upgrade.BadInput("the query parameter %s is given twice", name)
		}
	}
	return nil
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	tooLarge := newProblem(http.StatusRequestEntityTooLarge, "the body is over the limit of %s", upgrade.Bytes(maxBodyBytes))
	if r.ContentLength > maxBodyBytes {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	_, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isTooLarge:
		return nil, tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, newProblem(http.StatusRequestTimeout, "the body took too long to arrive")
	case err != nil:
		return nil, upgrade.BadInput("cannot read the body: %v", err)
	}
	return body, nil
}
