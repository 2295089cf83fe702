package activities

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/decant/decant/upgrade"
)

// ParsedRequest is what an upgrade starts from.
type ParsedRequest struct {
	Request upgrade.Request `json:"request"`
	// Receivers are those that are told how it goes.
	Receivers []string `json:"receivers,omitempty"`
}

// ReadRequest parses the workflow's arguments. It is an activity so that the history
// records the result, and a later, stricter parser cannot break a replay.
func (a *Activities) ReadRequest(ctx context.Context, call Call, arguments []json.RawMessage) (Outcome[ParsedRequest], error) {
	return poll(ctx, a, call, func(context.Context) (pollResult[ParsedRequest], error) {
		if len(arguments) != 1 {
			return failed[ParsedRequest](upgrade.BadInput(`bad request: %s takes one input, such as {"nodes":["old-0"]}, and was given %d`, upgrade.WorkflowName, len(arguments)))
		}
		request, err := upgrade.ParseRequest(arguments[0])
		return pollResult[ParsedRequest]{done: true, value: ParsedRequest{Request: request, Receivers: slices.Sorted(maps.Keys(a.Receivers))}}, err
	})
}
