// Package window parses maintenance windows, and computes when they are open.
package window

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // the worker's image may have no zone database
)

// Schedule is a set of weekly windows in one time zone. The zero value is always open.
type Schedule struct {
	windows []window
	zone    *time.Location
}

// Parse parses windows such as "22:00-06:00" or "Mon-Fri 22:00-06:00". The days are those on which the window opens.
func Parse(windows []string, zone string) (Schedule, error) {
	if len(windows) == 0 {
		if zone != "" {
			return Schedule{}, errors.New(`a time zone has no effect without a window: add one, such as "Mon-Fri 22:00-06:00", or leave the zone out`)
		}
		return Schedule{}, nil
	}
	var schedule Schedule
	for _, text := range windows {
		parsed, err := parseWindow(text)
		if err != nil {
			return Schedule{}, fmt.Errorf(`window %q: %w; write it like "22:00-06:00", "Mon-Fri 22:00-06:00" or "Sat,Sun 00:00-24:00"`, text, err)
		}
		schedule.windows = append(schedule.windows, parsed)
	}
	var err error
	if schedule.zone, err = loadZone(zone); err != nil {
		return Schedule{}, fmt.Errorf(`%w: name one such as "Europe/Berlin" or "UTC"`, err)
	}
	return schedule, nil
}

func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return nil, errors.New("a window needs a time zone")
	}
	// Some systems keep a link called localtime among their zones.
	if strings.EqualFold(name, "Local") || strings.HasSuffix(name, "localtime") {
		return nil, fmt.Errorf("time zone %q may differ from one worker to the next", name)
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("time zone %q is unknown", name)
	}
	return zone, nil
}

// IsOpen reports whether the local time in the schedule's zone is inside a window. An hour that daylight saving skips
// is therefore never open, and an hour that it repeats is open twice.
func (s Schedule) IsOpen(now time.Time) bool {
	if len(s.windows) == 0 {
		return true
	}
	local := now.In(s.zone)
	day, minute := local.Weekday(), local.Hour()*60+local.Minute()
	return slices.ContainsFunc(s.windows, func(w window) bool { return w.contains(day, minute) })
}

// NextOpen returns the first open instant from now on, in the schedule's zone. While a window is open, that is now.
func (s Schedule) NextOpen(now time.Time) time.Time {
	if len(s.windows) == 0 {
		return now
	}
	// Stepping minute by minute avoids calendar arithmetic, which is ambiguous around a daylight saving change. The
	// loop ends within a week, or within two if such a change skips the only window.
	next := now.In(s.zone)
	for !s.IsOpen(next) {
		next = next.Truncate(time.Minute).Add(time.Minute)
	}
	return next
}

// String returns the windows as they were written, and their zone.
func (s Schedule) String() string {
	if len(s.windows) == 0 {
		return "always"
	}
	var texts []string
	for _, w := range s.windows {
		texts = append(texts, w.text)
	}
	return fmt.Sprintf("%s (%s)", strings.Join(texts, "; "), s.zone)
}

type window struct {
	text       string
	days       [daysPerWeek]bool // by time.Weekday
	start, end int               // minutes after midnight; an end before the start is on the next day
}

func (w window) contains(day time.Weekday, minute int) bool {
	if w.start < w.end {
		return w.days[day] && w.start <= minute && minute < w.end
	}
	yesterday := (day + daysPerWeek - 1) % daysPerWeek
	return w.days[day] && w.start <= minute || w.days[yesterday] && minute < w.end
}
