package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

const bearerScheme = "bearer"

// humaConfig returns the configuration of huma, the library that routes requests and generates the OpenAPI document.
// huma's default configuration would add $schema to every response, and serve a documentation page that loads
// third-party scripts.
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
				bearerScheme: {Type: "http", Scheme: bearerScheme, Description: "A Kubernetes token, or one from the worker's token file"},
			}},
		},
		Formats: huma.DefaultFormats,
	}
}

// documentAs makes the OpenAPI document describe type T with the schema of type As. The alternative, a Schema method on
// T, would make package upgrade import huma.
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
	return &huma.Schema{Type: huma.TypeString, Description: "A size per second, written without /s", Examples: []any{"100MiB", "1GB"}}
}

func (choiceSchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{
		Description: "A keyword, a number or a boolean, as the field allows. In a response it is always a string",
		OneOf:       []*huma.Schema{{Type: huma.TypeString}, {Type: huma.TypeInteger}, {Type: huma.TypeBoolean}},
	}
}

func (phaseSchema) Schema(huma.Registry) *huma.Schema {
	phases := []upgrade.Phase{
		upgrade.PhaseRunning, upgrade.PhaseBlocked, upgrade.PhasePaused, upgrade.PhaseAwaitingApproval,
		upgrade.PhaseSucceeded, upgrade.PhaseFailed, upgrade.PhaseAborted,
	}
	return &huma.Schema{Type: huma.TypeString, Enum: lists.Map(phases, func(phase upgrade.Phase) any { return string(phase) })}
}

func (pageSize) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeInteger, Minimum: new(1.0), Maximum: new(float64(maxPageSize)), Default: defaultPageSize}
}

// documentRoute adds a route's security, request body and success codes to the OpenAPI document. It must run after the
// route is registered: if huma knew of the body at registration, it would parse the body itself.
func (s *server) documentRoute(r route) {
	document := s.huma.OpenAPI()
	operation := document.Paths[r.path].Get
	if r.method == http.MethodPost {
		operation = document.Paths[r.path].Post
	}
	operation.Security = []map[string][]string{{bearerScheme: {}}}
	operation.Description = fmt.Sprintf("A Kubernetes user needs permission to %s in the API group %s.", r.permission, apiGroup)
	if r.body != nil {
		media := &huma.MediaType{Schema: document.Components.Schemas.Schema(reflect.TypeOf(r.body), true, "")}
		content := map[string]*huma.MediaType{"application/json": media, "application/yaml": media}
		operation.RequestBody = &huma.RequestBody{Required: !r.bodyOptional, Content: content}
	}
	success := *operation.Responses[strconv.Itoa(http.StatusOK)]
	for code, meaning := range r.successCodes {
		success.Description = meaning
		operation.Responses[strconv.Itoa(code)] = new(success)
	}
}

// registerOpenAPIRoute adds the route /openapi.json. The document describes the routes that are already registered.
func (s *server) registerOpenAPIRoute() error {
	document, err := json.Marshal(s.huma.OpenAPI())
	s.mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(document) // a failure means that the caller has disconnected
	})
	return err
}
