package controller

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

type metrics struct {
	registry             *prometheus.Registry
	shuffles             *shuffles
	transitionFailures   *prometheus.CounterVec
	notificationFailures *prometheus.CounterVec
	configValid          prometheus.Gauge
	held                 *prometheus.GaugeVec
}

func newMetrics(c *Controller) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), census{
		Controller: c,
		nodes: prometheus.NewDesc("nodemaint_nodes",
			"Nodes in each state of each profile. Only the leader has it.", []string{"profile", "state"}, nil),
		blocked: prometheus.NewDesc("nodemaint_drain_blocked_pods",
			"Pods that a disruption budget keeps on a node that is being drained.", []string{"node", "budget"}, nil),
	})
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &metrics{
		registry: registry,
		transitionFailures: counter("maintenance_controller_transition_failure_count",
			"Passes in which a check or trigger failed.", "profile"),
		shuffles: &shuffles{
			pods: counter("maintenance_controller_pod_shuffle_count",
				"Pods that were on a node when it entered maintenance.", "owner", "profile"),
			perReplica: counter("maintenance_controller_pod_shuffles_per_replica",
				"Pods that were on a node when it entered maintenance, each divided by its owner's replicas.", "owner", "profile"),
		},
		notificationFailures: counter("nodemaint_notification_failures_total",
			"Failed attempts to render or send a message.", "notifier"),
		configValid: factory.NewGauge(prometheus.GaugeOpts{
			Name: "nodemaint_config_valid", Help: "1 if the config file is valid. No node moves while it is 0.",
		}),
		held: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodemaint_profile_held", Help: "1 if the profile names an instance that cannot be used, and so moves no node.",
		}, []string{"profile"}),
	}
}

// configured starts the counters at zero, so that the first count is an increase.
func (m *metrics) configured(config *maintconfig.Config) {
	m.configValid.Set(1)
	m.held.Reset()
	for name, profile := range config.Profiles {
		m.transitionFailures.WithLabelValues(name)
		if held := m.held.WithLabelValues(name); profile.Held != "" {
			held.Set(1)
		}
	}
	for _, name := range config.Notifiers {
		m.notificationFailures.WithLabelValues(name)
	}
}

func (m *metrics) notificationFailed(notifier string) {
	m.notificationFailures.WithLabelValues(notifier).Inc()
}

// census counts at each scrape what the leader's latest passes have found.
type census struct {
	*Controller
	nodes, blocked *prometheus.Desc
}

func (c census) Describe(out chan<- *prometheus.Desc) {
	out <- c.nodes
	out <- c.blocked
}

func (c census) Collect(out chan<- prometheus.Metric) {
	t := c.current.Load()
	if t == nil {
		return
	}
	profiles := map[string]map[fsm.State]float64{}
	if config := c.config(); config != nil {
		for name := range config.Profiles {
			profiles[name] = map[fsm.State]float64{}
		}
	}
	for _, node := range t.board.List() {
		for _, p := range node.Profiles {
			if profiles[p.Name] == nil {
				profiles[p.Name] = map[fsm.State]float64{}
			}
			profiles[p.Name][p.Current]++
		}
		budgets := map[string]float64{}
		for _, pod := range node.Drain {
			budgets[pod.Budget]++
		}
		delete(budgets, "")
		for budget, pods := range budgets {
			out <- prometheus.MustNewConstMetric(c.blocked, prometheus.GaugeValue, pods, node.Name, budget)
		}
	}
	for name, counts := range profiles {
		for _, state := range maintenance.States() {
			out <- prometheus.MustNewConstMetric(c.nodes, prometheus.GaugeValue, counts[state], name, string(state))
		}
	}
}
