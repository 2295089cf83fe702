package metrics

import "github.com/prometheus/client_golang/prometheus"

func newGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// gaugeSetter sets a gauge's value for one scrape.
type gaugeSetter func(gauge *prometheus.Desc, value float64, labels ...string)

// gaugeCollector is a collector whose series exist only in the scrapes in which it sets them.
type gaugeCollector func(gaugeSetter)

// Describe sends nothing, which makes this an unchecked collector: its set of series varies.
func (gaugeCollector) Describe(chan<- *prometheus.Desc) {}

func (g gaugeCollector) Collect(out chan<- prometheus.Metric) {
	g(func(gauge *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, labels...)
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
