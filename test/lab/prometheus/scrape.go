package prometheus

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
)

// scrapeInterval is also the scrape timeout.
const scrapeInterval = "1s"

// ScrapeConfig has the targets that a server scrapes and the rules that it evaluates.
type ScrapeConfig struct {
	// Jobs are entries of scrape_configs.
	Jobs []Job
	// Rules is the text of a rule file.
	Rules string
}

// Job is one entry of scrape_configs.
type Job map[string]any

// NewJob returns a job that scrapes /metrics at the addresses over plain HTTP.
func NewJob(name string, addresses ...string) Job {
	return Job{"job_name": name, "static_configs": []any{map[string]any{"targets": addresses}}}
}

func (s ScrapeConfig) writeConfig(dir string) (path string, err error) {
	const givenRules = "given.yml"
	path = filepath.Join(dir, "prometheus.yml")
	config, err := json.Marshal(map[string]any{
		"global":     map[string]string{"evaluation_interval": evaluationInterval.String(), "scrape_interval": scrapeInterval},
		"rule_files": []string{rulesFile, givenRules}, "scrape_configs": s.Jobs,
	})
	return path, errors.Join(err, os.WriteFile(path, config, 0o600), os.WriteFile(filepath.Join(dir, givenRules), []byte(s.Rules), 0o600))
}

// Sample is one series of a query's result.
type Sample struct {
	Labels map[string]string
	Value  float64
}

// Query evaluates an expression at the current time. The result must be an instant vector.
func (s *Server) Query(ctx context.Context, expression string) ([]Sample, error) {
	body, err := s.call(ctx, http.MethodGet, "/api/v1/query?query="+url.QueryEscape(expression))
	if err != nil {
		return nil, err
	}
	var reply struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]any
			}
		}
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return nil, err
	}
	samples := make([]Sample, len(reply.Data.Result))
	for i, series := range reply.Data.Result {
		text, _ := series.Value[1].(string)
		samples[i].Labels = series.Metric
		if samples[i].Value, err = strconv.ParseFloat(text, 64); err != nil {
			return nil, err
		}
	}
	return samples, nil
}
