package prometheus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/prometheus/common/model"

	"github.com/decant/decant/internal/gate"
)

// resultsAboveLimit runs the gate's query, and describes each result that is above the limit. A query without any
// number in its result is an error, because a misspelt metric would otherwise keep the gate open for good.
func (g *Gate) resultsAboveLimit(ctx context.Context) ([]string, error) {
	result, _, _, err := g.api.Query(ctx, g.query, time.Time{})
	if err != nil {
		return nil, requestError("query", err)
	}
	samples, isVector := result.(model.Vector)
	if scalar, isScalar := result.(*model.Scalar); isScalar {
		samples = model.Vector{{Value: scalar.Value}}
	} else if !isVector {
		return nil, errors.New("the query must return an instant vector or a scalar")
	}
	var above []string
	hasNumber := false
	for _, sample := range samples {
		if sample == nil || sample.Histogram != nil {
			continue
		}
		value := float64(sample.Value)
		hasNumber = hasNumber || !math.IsNaN(value) // the quantile of a histogram without requests is NaN
		if value > g.limit {
			above = append(above, fmt.Sprintf("%s is %.4g, above its limit of %g", describeAlert("the query", model.LabelSet(sample.Metric)), value, g.limit))
		}
	}
	if !hasNumber {
		return nil, errors.New("the query returns no number: check its metric names and labels")
	}
	return gate.Summarize(above), nil
}
