package aws

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type apiError struct {
	status        int
	code, message string
}

// handler implements one API action. It is called with Server.mu locked.
type handler func(*Server, form) (any, *apiError)

// service has the actions and the error formats of Auto Scaling, EC2 or EKS.
type service struct {
	actions                        map[string]handler
	reply                          func(action string, result any, err *apiError) string
	contentType                    string
	throttled, denied, wrongSecret *apiError
}

var services = map[string]service{
	"autoscaling": {
		scalingActions, scalingReply, "text/xml",
		&apiError{http.StatusBadRequest, "Throttling", "Rate exceeded"},
		&apiError{http.StatusForbidden, "AccessDenied", "User is not authorized to perform this action"},
		&apiError{http.StatusForbidden, "SignatureDoesNotMatch", "The request signature does not match."},
	},
	"ec2": {
		ec2Actions, ec2Reply, "text/xml",
		&apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."},
		&apiError{http.StatusForbidden, "UnauthorizedOperation", "You are not authorized to perform this operation."},
		&apiError{http.StatusUnauthorized, "AuthFailure", "AWS was not able to validate the provided access credentials"},
	},
	"eks": {
		eksActions, eksReply, "application/json",
		&apiError{http.StatusTooManyRequests, "TooManyRequestsException", "Too Many Requests"},
		&apiError{http.StatusForbidden, "AccessDeniedException", "User is not authorized to perform this action"},
		&apiError{http.StatusForbidden, "InvalidSignatureException", "The request signature does not match."},
	},
}

var authorizationPattern = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=([^/]+)/(\d{8})/[^/]+/(autoscaling|ec2|eks)/aws4_request, SignedHeaders=([^,]+), Signature=(\w+)$`)

// serve handles requests for all three services. The scope of the signature says which service a request is for.
func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a truncated body fails the signature check
	signed := authorizationPattern.FindStringSubmatch(r.Header.Get("Authorization"))
	if signed == nil {
		http.Error(w, "<MissingAuthenticationTokenException/>", http.StatusForbidden)
		return
	}
	key, day, name, headers, signature := signed[1], signed[2], signed[3], signed[4], signed[5]
	values, _ := url.ParseQuery(string(body)) // parameters that cannot be parsed count as missing
	api, action, in := services[name], values.Get("Action"), form{values}
	if name == "eks" {
		action, in = eksRequest(r)
	}
	var result any
	var err *apiError
	var replyLost bool
	if canonical := canonicalRequest(r, headers, body); key != accessKey || signature != s.sign(canonical, r.Header.Get("X-Amz-Date"), day, name) {
		err = &apiError{
			api.wrongSecret.status, api.wrongSecret.code,
			api.wrongSecret.message + "\n\nThe Canonical String for this request should have been\n" + canonical,
		}
	} else {
		result, replyLost, err = s.dispatch(api, action, in)
	}
	if replyLost {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", api.contentType)
	if err != nil {
		if name == "eks" {
			w.Header().Set("X-Amzn-Errortype", err.code)
		}
		w.WriteHeader(err.status)
	}
	_, _ = io.WriteString(w, api.reply(action, result, err))
}

func (s *Server) dispatch(api service, action string, in form) (result any, replyLost bool, err *apiError) {
	s.runBeforeCall(action)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Record(action)
	switch {
	case api.actions[action] == nil:
		return nil, false, &apiError{http.StatusBadRequest, "InvalidAction", "The fake does not support the action " + action}
	case s.ConsumeThrottle(action):
		return nil, false, api.throttled
	case s.IsDenied(action):
		return nil, false, api.denied
	}
	result, err = api.actions[action](s, in)
	return result, s.ConsumeLostReply(action), err
}

func canonicalRequest(r *http.Request, headers string, body []byte) string {
	lines := []string{r.Method, r.URL.EscapedPath(), r.URL.RawQuery}
	for name := range strings.SplitSeq(headers, ";") {
		value := r.Header.Get(name)
		if name == "host" {
			value = r.Host
		}
		lines = append(lines, name+":"+value)
	}
	return strings.Join(append(lines, "", headers, fmt.Sprintf("%x", sha256.Sum256(body))), "\n")
}

// sign computes the Signature Version 4 of a request to the fake's region.
func (s *Server) sign(canonical, timestamp, day, service string) string {
	scope := []string{day, region, service, "aws4_request"}
	sum := []byte("AWS4" + s.secret)
	for _, text := range append(scope, fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", timestamp, strings.Join(scope, "/"), sha256.Sum256([]byte(canonical)))) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(text))
		sum = mac.Sum(nil)
	}
	return hex.EncodeToString(sum)
}

// form is the parameters of a request.
type form struct{ url.Values }

func (f form) list(prefix string) (values []string) {
	for n := 1; f.Has(prefix + "." + strconv.Itoa(n)); n++ {
		values = append(values, f.Get(prefix+"."+strconv.Itoa(n)))
	}
	return values
}

// The parts of an XML response. List elements are named member in Auto Scaling, and item in EC2.
type (
	fields     map[string]any
	memberList []any
	itemList   []any
)

func xmlElement(name string, value any) string {
	var inside strings.Builder
	switch value := value.(type) {
	case fields:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			inside.WriteString(xmlElement(key, value[key]))
		}
	case memberList:
		for _, member := range value {
			inside.WriteString(xmlElement("member", member))
		}
	case itemList:
		for _, item := range value {
			inside.WriteString(xmlElement("item", item))
		}
	default:
		inside.WriteString(html.EscapeString(fmt.Sprint(value)))
	}
	return fmt.Sprintf("<%s>%s</%[1]s>", name, &inside)
}

// page returns one page of a list. It ignores the page size that the request asks for, because AWS may also return
// shorter pages.
func page[List ~[]any](all List, in form, size int, listName, tokenName string) (any, *apiError) {
	from := 0
	if in.Has("NextToken") {
		if _, err := fmt.Sscanf(in.Get("NextToken"), "from-%d", &from); err != nil || from < 0 {
			return nil, &apiError{http.StatusBadRequest, "InvalidNextToken", "The token is not valid."}
		}
	}
	reply := fields{listName: all[min(from, len(all)):min(from+size, len(all))]}
	if from+size < len(all) {
		reply[tokenName] = fmt.Sprintf("from-%d", from+size)
	}
	return reply, nil
}
