package window

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	daysPerWeek   = 7
	minutesPerDay = 24 * 60
)

var timeOfDayPattern = regexp.MustCompile(`^([0-9]{1,2}):([0-5][0-9])$`)

func parseWindow(text string) (window, error) {
	w := window{text: strings.Join(strings.Fields(text), " ")}
	digit := strings.IndexAny(w.text, "0123456789")
	if digit < 0 {
		return w, errors.New("it has no times")
	}
	times := strings.Split(w.text[digit:], "-")
	if len(times) != 2 {
		return w, errors.New("it needs one start and one end, with a hyphen between them")
	}
	var err error
	if w.days, err = parseDays(w.text[:digit]); err != nil {
		return w, err
	}
	if w.start, err = parseTimeOfDay(times[0]); err != nil {
		return w, err
	}
	if w.end, err = parseTimeOfDay(times[1]); err != nil {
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
	if text == "" {
		text = "Mon-Sun"
	}
	for item := range strings.SplitSeq(text, ",") {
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
