package doctor

import "slices"

// Status is the result of a check.
type Status string

// The statuses. Only Failed makes the whole report fail.
const (
	OK         Status = "ok"
	Warning    Status = "warning"
	Failed     Status = "failed"
	NotChecked Status = "not-checked"
)

// Check is the finding of one check.
type Check struct {
	Name string `json:"name"`
	// Subject distinguishes checks that have the same name.
	Subject string `json:"subject,omitempty"`
	Status  Status `json:"status"`
	// Message says what the check found, or why it could not be made.
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

func (c Check) ok(message string) Check        { return c.with(OK, message, "") }
func (c Check) warn(message, fix string) Check { return c.with(Warning, message, fix) }
func (c Check) fail(message, fix string) Check { return c.with(Failed, message, fix) }
func (c Check) skip(why string) Check          { return c.with(NotChecked, why, "") }

func (c Check) with(status Status, message, fix string) Check {
	c.Status, c.Message, c.Fix = status, message, fix
	return c
}

// Report lists all the checks, always in the same order.
type Report struct {
	// User is the Kubernetes user who made the checks, if the API server reported the name.
	User   string  `json:"user,omitempty"`
	Checks []Check `json:"checks"`
	// BadInput is true if the configuration or the TEMPORAL_* variables are invalid.
	BadInput bool `json:"-"`
}

// Failed reports whether any check failed.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Failed })
}
