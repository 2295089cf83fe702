// Package window parses maintenance windows, and computes when they are open.
package window

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the worker's image may have no zone database

	"github.com/decant/decant/internal/lists"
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
	// "Local" is Go's name for the host's own zone. Some hosts also have a link to that zone, called localtime, in
	// their zone database.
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

// NextOpen returns the earliest time, at or after now, at which a window is open. The result is in the schedule's zone.
func (s Schedule) NextOpen(now time.Time) time.Time {
	if len(s.windows) == 0 {
		return now
	}
	// Stepping minute by minute avoids calendar arithmetic, which is ambiguous around a daylight saving change. The
	// loop ends within one week, or within two weeks if such a change skips the schedule's only window.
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
	texts := lists.Map(s.windows, func(w window) string { return w.text })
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

const (
	daysPerWeek   = 7
	minutesPerDay = 24 * 60
)

var timeOfDayPattern = regexp.MustCompile(`^([0-9]{1,2}):([0-5][0-9])$`)

func parseWindow(text string) (window, error) {
	w := window{text: strings.Join(strings.Fields(text), " ")}
	firstDigitIndex := strings.IndexAny(w.text, "0123456789")
	if firstDigitIndex < 0 {
		return w, errors.New("it has no times")
	}
	times := strings.Split(w.text[firstDigitIndex:], "-")
	if len(times) != 2 {
		return w, errors.New("it needs one start and one end, with a hyphen between them")
	}
	var daysErr, startErr, endErr error
	w.days, daysErr = parseDays(w.text[:firstDigitIndex])
	w.start, startErr = parseTimeOfDay(times[0])
	w.end, endErr = parseTimeOfDay(times[1])
	if err := cmp.Or(daysErr, startErr, endErr); err != nil {
		return w, err
	}
	switch w.start {
	case minutesPerDay:
		return w, errors.New("24:00 can only end a window")
	case w.end:
		return w, errors.New("it starts and ends at the same time, which could mean never or all day")
	}
	return w, nil
}

// parseTimeOfDay parses HH:MM into minutes after midnight.
func parseTimeOfDay(text string) (int, error) {
	text = strings.TrimSpace(text)
	if parts := timeOfDayPattern.FindStringSubmatch(text); parts != nil {
		// The pattern matches only digits, so the conversions cannot fail.
		hours, _ := strconv.Atoi(parts[1])
		minutes, _ := strconv.Atoi(parts[2])
		if total := hours*60 + minutes; total <= minutesPerDay {
			return total, nil
		}
	}
	return 0, fmt.Errorf("%q is not a time from 00:00 to 24:00", text)
}

func parseDays(text string) (days [daysPerWeek]bool, err error) {
	for item := range strings.SplitSeq(cmp.Or(text, "Mon-Sun"), ",") {
		from, to, isRange := strings.Cut(item, "-")
		first, err := parseDay(from)
		if err != nil {
			return days, err
		}
		days[first] = true
		if !isRange {
			continue
		}
		last, err := parseDay(to)
		if err != nil {
			return days, err
		}
		if last == first {
			return days, fmt.Errorf("%q could mean one day or the whole week", strings.TrimSpace(item))
		}
		for day := last; day != first; day = (day + daysPerWeek - 1) % daysPerWeek {
			days[day] = true
		}
	}
	return days, nil
}

func parseDay(text string) (time.Weekday, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return 0, errors.New("a day is missing beside a comma or a hyphen")
	}
	for day := range time.Weekday(daysPerWeek) {
		if name := day.String(); strings.EqualFold(text, name) || strings.EqualFold(text, name[:3]) {
			return day, nil
		}
	}
	return 0, fmt.Errorf("%q is not a day of the week", text)
}
