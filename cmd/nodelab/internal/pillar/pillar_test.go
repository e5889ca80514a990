//go:build unix

package pillar

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sampleID = "7c1e5a42-93b6-4d0f-8a27-5e6f1b2c3d40"

func assertLikeSample[T any](t *testing.T, sample string, topic T) {
	t.Helper()
	want, err := os.ReadFile(filepath.Join("testdata", sample))
	require.NoError(t, err)
	got, err := json.Marshal(topic)
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got))
}

func TestStatus_HasPillarsShape(t *testing.T) {
	cluster := Cluster{ID: sampleID, Token: "sampleClusterToken0000notASecret", Founder: netip.MustParseAddr("192.0.2.11")}
	status := cluster.status(Device{ClusterAddress: netip.MustParsePrefix("192.0.2.12/28")}, true)
	status.ClusterName = "plant-a"
	assertLikeSample(t, "joiner.json", status)
}

func TestParseUpdateStatus(t *testing.T) {
	args := []string{"pubKubeClusterUpdateStatus", "Edge_Node-1", "kubevirt", "failed", "2", "error in /persist/kubelog/upgrade-component.log"}
	status, err := parseUpdateStatus(args, time.Date(2026, 3, 30, 9, 15, 42, 123456789, time.UTC))
	require.NoError(t, err)
	assertLikeSample(t, "kubevirt-failed.json", status)

	args[3] = "done"
	_, err = parseUpdateStatus(args, time.Time{})
	assert.ErrorContains(t, err, `"done"`)
}

func TestController_EachClusterIsNew(t *testing.T) {
	controller := Controller(t.TempDir())
	create := func() Cluster {
		_, err := controller.CreateCluster(Cluster{Type: Base})
		require.NoError(t, err)
		cluster, err := controller.Cluster()
		require.NoError(t, err)
		return cluster
	}
	first := create()
	_, err := controller.CreateCluster(Cluster{})
	require.ErrorContains(t, err, first.ID)
	require.NoError(t, controller.DeleteCluster())
	require.ErrorContains(t, controller.DeleteCluster(), "no cluster")
	second := create()
	assert.NotEqual(t, first.ID, second.ID)
	assert.NotEqual(t, first.Token, second.Token)
}

func TestStatusHandler(t *testing.T) {
	labels := func(json string) string { return `echo '{"metadata": {"labels": {` + json + `}}}'` }
	const etcd, controlPlane = `"node-role.kubernetes.io/etcd": "true"`, `"node-role.kubernetes.io/control-plane": "true"`
	for name, c := range map[string]struct {
		method, kubectl, body string
		code                  int
	}{
		"a member":     {http.MethodGet, labels(etcd + "," + controlPlane), "cluster:" + sampleID, http.StatusOK},
		"standalone":   {http.MethodGet, labels(controlPlane), "", http.StatusOK},
		"API down":     {http.MethodGet, "exit 1", "", http.StatusOK},
		"other method": {http.MethodPost, "", "Method Not Allowed\n", http.StatusMethodNotAllowed},
	} {
		t.Run(name, func(t *testing.T) {
			kubectl := filepath.Join(t.TempDir(), "kubectl")
			require.NoError(t, os.WriteFile(kubectl, []byte("#!/bin/sh\n"+c.kubectl), 0o755))
			response := httptest.NewRecorder()
			statusHandler("testdata/joiner.json", Kubectl(kubectl), Device{}).ServeHTTP(response, httptest.NewRequest(c.method, "/status", nil))
			assert.Equal(t, c.code, response.Code)
			assert.Equal(t, c.body, response.Body.String())
		})
	}
}
