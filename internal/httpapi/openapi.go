package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/decant/decant/upgrade"
)

const bearer = "bearer"

// humaConfig is not huma's default, which serves a docs page that loads others' scripts, and adds $schema to every answer.
func humaConfig() huma.Config {
	schemas := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	documentAs[upgrade.Duration, durationSchema](schemas)
	documentAs[upgrade.Rate, rateSchema](schemas)
	documentAs[upgrade.Choice, choiceSchema](schemas)
	documentAs[upgrade.Phase, phaseSchema](schemas)
	documentAs[huma.ErrorModel, problem](schemas)
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			Info: &huma.Info{Title: "Decant", Version: "1"},
			Components: &huma.Components{Schemas: schemas, SecuritySchemes: map[string]*huma.SecurityScheme{
				bearer: {Type: "http", Scheme: bearer, Description: "A Kubernetes token, or one from the worker's token file"},
			}},
		},
		Formats: huma.DefaultFormats,
	}
}

// documentAs has a type documented as another, which keeps huma out of the package upgrade.
func documentAs[T, As any](schemas huma.Registry) {
	schemas.RegisterTypeAlias(reflect.TypeFor[T](), reflect.TypeFor[As]())
}

type (
	durationSchema struct{}
	rateSchema     struct{}
	choiceSchema   struct{}
	phaseSchema    struct{}
)

func (durationSchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeString, Description: "A duration with its unit", Examples: []any{"30s", "1h30m"}}
}

func (rateSchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeString, Description: "Bytes per second, with their unit", Examples: []any{"100MiB", "1GB"}}
}

func (choiceSchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{
		Description: "A word, a count or a truth value, as the field allows. An answer always gives it as a string",
		OneOf:       []*huma.Schema{{Type: huma.TypeString}, {Type: huma.TypeInteger}, {Type: huma.TypeBoolean}},
	}
}

func (phaseSchema) Schema(huma.Registry) *huma.Schema {
	schema := &huma.Schema{Type: huma.TypeString}
	for _, phase := range []upgrade.Phase{
		upgrade.PhaseRunning, upgrade.PhaseBlocked, upgrade.PhasePaused, upgrade.PhaseAwaitingApproval,
		upgrade.PhaseSucceeded, upgrade.PhaseFailed, upgrade.PhaseAborted,
	} {
		schema.Enum = append(schema.Enum, string(phase))
	}
	return schema
}

func (pageSize) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeInteger, Minimum: new(1.0), Maximum: new(float64(maxPageSize)), Default: defaultPageSize}
}

// documentRoute adds what huma cannot see in a handler's types. Told of a body beforehand, huma would parse it.
func (s *server) documentRoute(r route) {
	document := s.huma.OpenAPI()
	operation := document.Paths[r.path].Get
	if r.method == http.MethodPost {
		operation = document.Paths[r.path].Post
	}
	operation.Security = []map[string][]string{{bearer: {}}}
	operation.Description = fmt.Sprintf("A Kubernetes user needs to %s in the API group %s.", r.permission, apiGroup)
	if r.body != nil {
		media := &huma.MediaType{Schema: document.Components.Schemas.Schema(reflect.TypeOf(r.body), true, "")}
		operation.RequestBody = &huma.RequestBody{Required: !r.bodyOptional, Content: map[string]*huma.MediaType{"application/json": media, "application/yaml": media}}
	}
	success := *operation.Responses[strconv.Itoa(http.StatusOK)]
	for code, meaning := range r.successCodes {
		success.Description = meaning
		operation.Responses[strconv.Itoa(code)] = new(success)
	}
}

func (s *server) serveOpenAPI() error {
	document, err := json.Marshal(s.huma.OpenAPI())
	s.mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(document) // the caller may have left
	})
	return err
}
