package pillar_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

const (
	status, config, laterConfig = actions.ClusterStatusTopic, actions.ClusterConfigTopic, actions.LaterClusterConfigTopic

	clusterID, otherID = "7c1e5a42-93b6-4d0f-8a27-5e6f1b2c3d40", "22222222-93b6-4d0f-8a27-5e6f1b2c3d40"
	token              = "sampleClusterToken0000notASecret"
)

type topics = map[string]string

// sample returns a topic as pillar writes it, with pairs of texts replaced.
func sample(t testing.TB, name string, edits ...string) string {
	content, err := os.ReadFile("testdata/" + name + ".json")
	require.NoError(t, err)
	for i := 0; i < len(edits); i += 2 {
		require.Contains(t, string(content), edits[i])
	}
	return strings.NewReplacer(edits...).Replace(string(content))
}

func published(t testing.TB, all topics) actions.FS {
	fsys := actionstest.NewFS(new(actionstest.Scheduler).NewClock(time.Time{}), actionstest.NewDisk())
	for name, content := range all {
		require.NoError(t, files.Write(fsys, name, []byte(content), 0o644))
	}
	return fsys
}

func TestReadJoin_AClearWish(t *testing.T) {
	want := pillar.Join{
		Cluster: actions.Cluster{
			ID: clusterID, Role: actions.Joining, Type: actions.ReplicatedCluster,
			Address: netip.MustParsePrefix("192.0.2.12/28"), JoinServer: netip.MustParseAddr("192.0.2.11"),
		},
		Interface: "eth1", Token: token, TieBreaker: "9d0e4f32-8a6b-4c7d-b193-2f4a6b8c0d03",
	}
	for name, joiner := range map[string]string{
		"as written":      sample(t, "status-joiner"),
		"saved by hand":   "\uFEFF\r\n" + sample(t, "status-joiner", ",", ",\r\n") + "\r\n",
		"a 16-byte mask":  sample(t, "status-joiner", "////8A==", "////////////////////8A=="),
		"upper-case UUID": sample(t, "status-joiner", clusterID, strings.ToUpper(clusterID)),
	} {
		join, err := pillar.ReadJoin(published(t, topics{status: joiner, config: sample(t, "config-tie-breaker")}), false)
		require.NoError(t, err, name)
		assert.Equal(t, want, join, name)
		assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", join, join, join, join.Token), token)
	}
}

func TestReadJoin_ALaterReleaseIgnoresItsStaleCopy(t *testing.T) {
	join, err := pillar.ReadJoin(published(t, topics{
		status: sample(t, "status-bootstrap-lb"), laterConfig: sample(t, "config-native"), config: sample(t, "config-base"),
	}), false)
	require.NoError(t, err)
	assert.Equal(t, actions.Founding, join.Role)
	assert.Equal(t, actions.ReplicatedCluster, join.Type)
	assert.True(t, join.Later)
	assert.Equal(t, pillar.LoadBalancer{Interface: "eth0", IPPrefix: "192.0.2.200/29"}, join.LoadBalancer)
}

func TestReadJoin_IPv6AndAConfigFromBeforeTypes(t *testing.T) {
	all := topics{
		status: sample(t, "status-joiner", "192.0.2.12", "2001:db8::12", "192.0.2.11", "2001:db8::11", "////8A==", "//////////8AAAAAAAAAAA=="),
		config: sample(t, "config-base", `"ClusterType":1,`, ""),
	}
	join, err := pillar.ReadJoin(published(t, all), false)
	require.NoError(t, err)
	assert.Equal(t, "2001:db8::12/64", join.Address.String())
	assert.Equal(t, actions.ReplicatedCluster, join.Type)

	all[actions.RegistrationFile] = ""
	join, _ = pillar.ReadJoin(published(t, all), false)
	assert.Equal(t, actions.BaseCluster, join.Type)
}

func TestReadJoin_NoCluster(t *testing.T) {
	for _, all := range []topics{
		{},
		{config: sample(t, "config-no-cluster")},
		{laterConfig: sample(t, "config-no-cluster"), config: sample(t, "config-base")},
		{laterConfig: sample(t, "config-no-cluster"), status: sample(t, "status-zeroed")},
	} {
		join, err := pillar.ReadJoin(published(t, all), false)
		require.NoError(t, err)
		assert.Zero(t, join)
	}
}

func TestReadJoin_WhatIsLateOrUnusableIsUnknown(t *testing.T) {
	base, joiner := sample(t, "config-base"), sample(t, "status-joiner")
	edited := func(edits ...string) topics {
		return topics{config: base, status: sample(t, "status-joiner", edits...)}
	}
	for want, all := range map[string]topics{
		"pending: pillar to publish the status":      {config: base},
		"pending: pillar to withdraw the status":     {status: joiner},
		"pending: pillar to publish /run/zedagent":   {pillar.LaterNodeInfoTopic: "{}"},
		"pending: pillar's status, of cluster 2222":  edited(clusterID, otherID),
		"pending: pillar to decrypt":                 edited(token, ""),
		"pending: the cluster address 192.0.2.12":    {config: base, status: sample(t, "status-ip-not-ready")},
		status + ": pillar has no token":             {config: base, status: sample(t, "status-token-error")},
		status + ": is empty":                        {status: ""},
		config + ": is not a JSON object":            {config: "null"},
		config + `: ClusterID.UUID "" is not a UUID`: {config: "{}"},
		config + ": names cluster":                   {config: sample(t, "config-native", `"Valid":true`, `"Valid":false`)},
		status + ": is not valid":                    {config: base, status: joiner[:len(joiner)/2]},
		status + ": cannot be read: larger than":     {status: strings.Repeat(" ", 2<<20)},
		status + ": ClusterIPPrefix.IP":              edited("192.0.2.12", "0.0.0.0"),
		status + ": ClusterIPPrefix.Mask":            edited("////8A==", "/wD/AA=="),
		status + ": JoinServerIP":                    edited("192.0.2.11", `192.0.2.11\nserver: x`),
		status + ": BootstrapNode is missing":        edited(`"BootstrapNode":false,`, ""),
		status + ": ClusterInterface":                edited("eth1", `eth1\n`),
		status + ": k3s would not accept":            edited(token, "abcdef.0123456789abcdef"),
	} {
		join, err := pillar.ReadJoin(published(t, all), false)
		require.Error(t, err, want)
		got := err.Error()
		if _, pending := errors.AsType[input.Pending](err); pending {
			got = "pending: " + got
		}
		assert.Contains(t, got, want)
		assert.NotContains(t, got, "0123456789abcdef")
		assert.Zero(t, join)
	}

	_, err := pillar.ReadJoin(published(t, nil), true)
	assert.ErrorContains(t, err, laterConfig, "a later release that has published nothing yet does not mean no cluster")
}

func FuzzReadJoin(f *testing.F) {
	f.Add(sample(f, "status-joiner"), sample(f, "config-base"))
	f.Add(sample(f, "status-zeroed"), sample(f, "config-no-cluster"))
	f.Fuzz(func(t *testing.T, s, c string) {
		if join, _ := pillar.ReadJoin(published(t, topics{status: s, config: c}), false); join != (pillar.Join{}) {
			require.True(t, pillar.IsUUID(string(join.ID)) && join.Address.IsValid() && join.JoinServer.IsValid() && join.Token != "")
		}
	})
}

func TestDeviceName(t *testing.T) {
	device, node, err := pillar.DeviceName(published(t, topics{
		pillar.NodeInfoTopic: `{"DeviceName":"stale"}`, pillar.LaterNodeInfoTopic: `{"DeviceName":"Edge_Node-1"}`,
	}))
	require.NoError(t, err)
	assert.Equal(t, []string{"Edge_Node-1", "edge-node-1"}, []string{device, node})

	for _, name := range []string{"", "two words", `a\nserver: x`, `\u001b[2J`, "-a"} {
		_, _, err := pillar.DeviceName(published(t, topics{pillar.NodeInfoTopic: `{"DeviceName":"` + name + `"}`}))
		require.ErrorContains(t, err, "no valid Kubernetes node name")
		assert.False(t, strings.ContainsAny(err.Error(), "\n\x1b"))
	}
}

func TestReadUpdateStatus(t *testing.T) {
	got, err := pillar.ReadUpdateStatus(published(t, topics{pillar.UpdateStatusTopic: sample(t, "update-failed")}))
	require.NoError(t, err)
	assert.Equal(t, []string{"pubKubeClusterUpdateStatus", "Edge", "kubevirt", "failed", "2", got.Error}, got.Publish("Edge").Args)
}

func FuzzSmallTopics(f *testing.F) {
	f.Add(`{"DeviceName":"A_b","K3sVersion":"v1.34.3+k3s1","Component":9,"Status":-1}`)
	f.Add(`{"K3sVersion":"v1.34.3+k3s1/../../x"}`)
	f.Fuzz(func(t *testing.T, content string) {
		fsys := published(t, topics{pillar.NodeInfoTopic: content, actions.K3sVersionTopic: content, pillar.UpdateStatusTopic: content})
		_, node, _ := pillar.DeviceName(fsys)
		version, _ := pillar.K3sVersion(fsys)
		update, _ := pillar.ReadUpdateStatus(fsys)
		require.False(t, strings.ContainsAny(node+string(version)+string(update.Component), "/ \n"))
	})
}
