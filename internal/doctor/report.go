package doctor

import "slices"

// Status is how a check came out.
type Status string

// The statuses. Only Failed fails a report.
const (
	OK         Status = "ok"
	Warning    Status = "warning"
	Failed     Status = "failed"
	NotChecked Status = "not-checked"
)

// Check is one finding.
type Check struct {
	Name string `json:"name"`
	// Subject tells the checks of one name apart.
	Subject string `json:"subject,omitempty"`
	Status  Status `json:"status"`
	// Message says what was seen, or why nothing was.
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

func (c Check) ok(message string) Check        { return c.as(OK, message, "") }
func (c Check) warn(message, fix string) Check { return c.as(Warning, message, fix) }
func (c Check) fail(message, fix string) Check { return c.as(Failed, message, fix) }
func (c Check) skip(why string) Check          { return c.as(NotChecked, why, "") }

func (c Check) as(status Status, message, fix string) Check {
	c.Status, c.Message, c.Fix = status, message, fix
	return c
}

// Report is every check, always in the same order.
type Report struct {
	// User is whom Kubernetes took the checks to come from, if it said.
	User   string  `json:"user,omitempty"`
	Checks []Check `json:"checks"`
	// BadInput is true if the configuration or the TEMPORAL_* variables cannot be understood.
	BadInput bool `json:"-"`
}

// Failed reports whether any check has.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Failed })
}
