package system

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const tokenTimeout = 10 * time.Second

// tokenSource returns a function that fetches a token with a client's id and secret, and caches the token until it
// expires. It fetches the first token at once, so that the token endpoint's refusal is not mistaken for a broker's.
func (c ConnectConfig) tokenSource(ctx context.Context, id, secret string) (func(context.Context) (string, error), error) {
	auth := c.Settings.Auth
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if auth.TokenCASecret != "" {
		authority, err := c.SecretValue(ctx, auth.TokenCASecret, "ca.crt")
		if err != nil {
			return nil, err
		}
		if transport.TLSClientConfig, err = NewTLS(authority, nil, nil); err != nil {
			return nil, fmt.Errorf("auth.tokenCASecret: %w", err)
		}
	}
	client := &http.Client{Transport: transport, Timeout: tokenTimeout}
	// A redirect would carry the client's secret to another host.
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	grant := clientcredentials.Config{ClientID: id, ClientSecret: secret, TokenURL: auth.TokenURL, Scopes: strings.Fields(auth.Scope)}
	var mutex sync.Mutex
	var token *oauth2.Token
	next := func(ctx context.Context) (_ string, err error) {
		mutex.Lock()
		defer mutex.Unlock()
		if !token.Valid() {
			if token, err = grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client)); err != nil {
				return "", fmt.Errorf("getting a token for client %s: %w", id, redactTokenError(err))
			}
		}
		return token.AccessToken, nil
	}
	_, err := next(ctx)
	return next, err
}

// oauthErrorCode matches the error codes of RFC 6749, such as invalid_client.
var oauthErrorCode = regexp.MustCompile(`^(invalid|unauthorized|unsupported|access)_[a-z_]+$`)

// redactTokenError removes the endpoint's response from an error, because the response may repeat the client's secret.
func redactTokenError(err error) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		code := oauthErrorCode.FindString(refusal.ErrorCode)
		return errors.New(strings.TrimSpace(fmt.Sprintf("the token endpoint answers %d %s", refusal.Response.StatusCode, code)))
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach the token endpoint: %w", failure.Err)
	}
	return errors.New("the token endpoint's answer contains no token")
}
