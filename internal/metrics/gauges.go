package metrics

import "github.com/prometheus/client_golang/prometheus"

func newGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// gaugeSetter gives a gauge its value for one scrape.
type gaugeSetter func(gauge *prometheus.Desc, value float64, labels ...string)

// gaugeCollector is a collector whose series exist only in the scrapes that set them.
type gaugeCollector func(gaugeSetter)

// Describe names nothing, since what is known varies.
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
