package httpapi

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubetesting "k8s.io/client-go/testing"

	"github.com/decant/decant/upgrade"
)

func TestEveryCallNeedsATokenAndItsOwnPermission(t *testing.T) {
	for line, required := range map[string]authorizationv1.ResourceAttributes{
		"POST /v1/plans":                {Verb: "create", Resource: "plans"},
		"GET /v1/upgrades":              {Verb: "list", Resource: "upgrades"},
		"GET /v1/upgrades/u":            {Verb: "get", Resource: "upgrades", Name: "u"},
		"POST /v1/upgrades":             {Verb: "create", Resource: "upgrades"},
		"POST /v1/upgrades/u/pause":     {Verb: "create", Resource: "upgrades", Name: "u", Subresource: "pause"},
		"POST /v1/upgrades/u/resume":    {Verb: "create", Resource: "upgrades", Name: "u", Subresource: "resume"},
		"POST /v1/upgrades/u/approve":   {Verb: "create", Resource: "upgrades", Name: "u", Subresource: "approve"},
		"POST /v1/upgrades/u/abort":     {Verb: "create", Resource: "upgrades", Name: "u", Subresource: "abort"},
		"POST /v1/upgrades/u/node-done": {Verb: "create", Resource: "upgrades", Name: "u", Subresource: "node-done"},
	} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			var asked authorizationv1.SubjectAccessReviewSpec
			f.authorize = func(spec authorizationv1.SubjectAccessReviewSpec) bool {
				asked = spec
				return false
			}
			missing := f.send(line, "", withoutToken, withUnreadableBody(t, 1))
			missing.requireProblem(401, "send a token")
			assert.Equal(t, "Bearer", missing.Header().Get("WWW-Authenticate"))
			f.send(line, "", func(r *http.Request) { r.Header.Set("Authorization", "Basic "+operatorToken) }).requireProblem(401, "send a token")
			f.send(line, "", withToken(operatorToken+"x"), withUnreadableBody(t, 1)).requireProblem(401, "not valid")
			f.send(line, "", withToken("pod-secret"), withUnreadableBody(t, 1)).requireProblem(403, "pod may not "+required.Verb+" "+required.Resource)
			required.Group = "decant"
			assert.Equal(t, authorizationv1.SubjectAccessReviewSpec{
				User: "pod", UID: "7", Groups: []string{"pods"}, Extra: map[string]authorizationv1.ExtraValue{"scope": {"all"}}, ResourceAttributes: &required,
			}, asked)
			assert.Zero(t, f.temporal.calls)

			changes := strings.HasPrefix(line, "POST /v1/upgrades")
			assert.Equal(t, changes, f.send(line, "", withToken(readerToken)).Code == http.StatusForbidden, line)
		})
	}
}

func TestAReviewIsCachedBrieflyAndPerPermission(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.authorize = func(spec authorizationv1.SubjectAccessReviewSpec) bool { return spec.ResourceAttributes.Verb == "list" }
		f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(200)
		f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(200)
		assert.Len(t, f.kubernetes.Actions(), 2)
		f.send("POST /v1/upgrades", oneNode, withToken("pod-secret")).requireStatus(403)

		f.authorize = func(authorizationv1.SubjectAccessReviewSpec) bool { return false }
		time.Sleep(reviewCacheTTL + 1)
		f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(403)
		clear(f.users)
		time.Sleep(reviewCacheTTL + 1)
		f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(401)
	})
}

func TestAFailingReviewLetsNobodyIn(t *testing.T) {
	undecided := &authorizationv1.SubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{EvaluationError: "webhook timed out"}}
	for _, c := range []struct {
		resource, cause string
		answer          runtime.Object
		err             error
	}{
		{"tokenreviews", "cannot handle", nil, errors.New(`cannot handle {"token":"pod-secret"}`)},
		{"subjectaccessreviews", "is forbidden", nil, errors.New("it is forbidden")},
		{"subjectaccessreviews", "webhook timed out", undecided, nil},
	} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(200)
			time.Sleep(reviewCacheTTL + 1)
			broken := true
			f.kubernetes.PrependReactor("create", c.resource, func(kubetesting.Action) (bool, runtime.Object, error) { return broken, c.answer, c.err })
			for range 3 {
				assert.NotContains(t, f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireProblem(503, "Review").Detail, c.cause)
			}
			assert.Equal(t, 2, f.countRequests(c.resource))
			assert.Contains(t, f.log.String(), c.cause)
			assert.NotContains(t, f.log.String(), "pod-secret")
			f.send("GET /v1/upgrades", "").requireStatus(200)

			broken = false
			time.Sleep(failureCacheTTL + 1)
			f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(200)
		})
	}
}

func TestAnEditOfTheTokenFileTakesEffectAtOnce(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.writeTokens("# the pipeline's\r\n\r\n  new-secret\r\n")
		started := bodyOf[upgrade.Status](f.send("POST /v1/upgrades", oneNode, withToken("new-secret")).requireStatus(201))
		assert.Equal(t, "line 3 (static token)", started.Actions[0].By)
		assert.Empty(t, f.kubernetes.Actions())
		f.send("GET /v1/upgrades", "", withToken(operatorToken)).requireStatus(401)
		f.send("GET /v1/upgrades", "", withToken("#")).requireStatus(401)

		f.writeTokens("new-secret\nother-secret readonly\n")
		f.send("GET /v1/upgrades", "", withToken("new-secret")).requireProblem(503, "token file")
		f.send("GET /v1/upgrades", "", withToken("pod-secret")).requireStatus(200)
		assert.Equal(t, 1, strings.Count(f.log.String(), "line 2 is neither"))
		assert.NotContains(t, f.log.String(), "-secret")
		require.NoError(t, os.Remove(f.tokenFile))
		f.send("GET /v1/upgrades", "", withToken("new-secret")).requireProblem(503, "token file")
		f.writeTokens("new-secret")
		f.send("GET /v1/upgrades", "", withToken("new-secret")).requireStatus(200)
	})
}

func TestABadTokenFileNamesTheLineAndNeverTheToken(t *testing.T) {
	f := newFixture(t)
	refusal := func(path string) string {
		_, err := New(Options{TokenFile: path, Logger: slog.New(slog.DiscardHandler)})
		require.ErrorAs(t, err, new(*upgrade.InputError))
		assert.NotContains(t, err.Error(), "s3cret")
		return err.Error()
	}
	for line, cause := range map[string]string{
		"s3cret reader":            "line 2 is neither",
		"s3cret ci reader # ours":  "line 2 is neither",
		"ci operator s3cret":       "line 2: the role is neither",
		"\ufeffs3cret":             "line 2: the token has a character",
		"first-s3cret ci operator": "line 2 repeats",
	} {
		f.writeTokens(fmt.Sprintf("first-s3cret\n%s\n", line))
		assert.Contains(t, refusal(f.tokenFile), cause)
	}
	assert.Contains(t, refusal("s3cret"), TokenFileVariable+": no such file")
}
