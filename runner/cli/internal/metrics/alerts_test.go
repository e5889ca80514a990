package metrics_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestAlerts_AHoldDoesNotPageAsACrashDoes(t *testing.T) {
	text, err := os.ReadFile("../../../../docs/alerts.yaml")
	require.NoError(t, err)
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	require.NoError(t, yaml.Unmarshal(text, &file))
	movedByAHold := regexp.MustCompile(`nodefsm_(ready|service_healthy|state_age_seconds|overdue)`)
	require.NotEmpty(t, file.Groups[0].Rules)
	for _, rule := range file.Groups[0].Rules {
		if movedByAHold.MatchString(rule.Expr) {
			assert.Contains(t, rule.Expr, "unless on (instance) nodefsm_held == 1", rule.Alert)
		}
	}
}
