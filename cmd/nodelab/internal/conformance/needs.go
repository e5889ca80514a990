package conformance

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

// route is also read from pkg/util/net/interface.go of k8s.io/apimachinery.
func route(s server) {
	s.prepare()
	s.DropRoute()
	s.refuse(1, "no default routes found")

	// The API comes up for a moment, and flannel then ends the server.
	s.configure(s.ownAddress())
	s.launch()
	s.awaitExit()
	assert.True(s.t, s.logged("default"), "the log names the route")

	s.configure(s.ownAddress(), "flannel-iface: eth0")
	s.serve()
	s.awaitReadyNode(s.name)
}

// renewal is also read from listener.go, factory/gen.go and
// storage/kubernetes/controller.go of github.com/rancher/dynamiclistener.
func renewal(s server) {
	const leaf, cache, day = tlsDir + "/client-admin.crt", tlsDir + "/dynamic-cert.json", 24 * time.Hour
	secret := actions.Ref{Kind: "v1/Secret", Namespace: "kube-system", Name: "k3s-serving"}
	cached := func() string {
		var content struct{ Data map[string]string }
		_ = json.Unmarshal([]byte(s.Read(cache)), &content) // it is written in place
		return content.Data["tls.crt"]
	}
	s.prepare()
	s.serve()
	s.awaitObject(secret, true)
	first := cached()
	require.NotEmpty(s.t, first)
	s.stop()
	s.RemoveAll(cache)
	s.serve()
	s.await("the Secret's certificate to replace the new one", func() bool { return cached() == first })

	for _, c := range []struct {
		left    time.Duration
		renewed bool
	}{{125 * day, false}, {115 * day, true}} {
		s.awaitObject(secret, true)
		require.NoError(s.t, s.Delete(secret))
		s.stop()
		s.AgeCertificates(c.left)
		oldLeaf, oldCached := s.Read(leaf), cached()
		s.serve()
		s.awaitObject(secret, true)
		assert.Equal(s.t, c.renewed, s.Read(leaf) != oldLeaf, "a leaf is renewed with %s left", c.left)
		assert.Equal(s.t, c.renewed, cached() != oldCached, "port 6443's is renewed with %s left", c.left)
	}
}

// leases is also read from flannel.go and flannel_linux.go of github.com/flannel-io/cni-plugin.
func leases(s server) {
	const leases, records = "/var/lib/cni/networks/cbr0/", "/var/lib/cni/flannel/"
	// start returns a new pod's lease, and flannel's record of it.
	start := func(name string) (lease, record string) {
		s.Write(manifestsDir+name+".yaml", "{apiVersion: v1, kind: Pod, metadata: {name: "+name+", namespace: default}, spec: "+
			"{terminationGracePeriodSeconds: 0, containers: [{name: main, image: 'busybox:1.36', command: [sleep, '3600']}]}}\n")
		var pod struct{ Status struct{ PodIP string } }
		s.await("an address for Pod "+name, func() bool {
			object, _ := s.Get(podRef(name))
			return json.Unmarshal([]byte(object), &pod) == nil && pod.Status.PodIP != ""
		})
		sandbox, _, _ := strings.Cut(s.Read(leases+pod.Status.PodIP), "\r\n")
		require.NotEmpty(s.t, sandbox)
		require.Contains(s.t, s.Read(records+sandbox), "host-local")
		s.RemoveAll(manifestsDir + name + ".yaml")
		return leases + pod.Status.PodIP, records + sandbox
	}
	s.prepare()
	s.serve()
	s.awaitReadyNode(s.name)
	s.awaitObject(actions.Ref{Kind: "v1/ServiceAccount", Namespace: "default", Name: "default"}, true)
	lost, damaged := start("damaged")
	lease, record := start("whole")
	s.Write(damaged, "")
	require.NoError(s.t, s.Delete(podRef("damaged")))
	require.NoError(s.t, s.Delete(podRef("whole")))
	s.await("the lease and the record to go", func() bool { return !s.Exists(lease) && !s.Exists(record) })
	s.Sleep(time.Second)
	assert.True(s.t, s.Exists(lost), "with an empty record, the lease stays")
}

func podRef(name string) actions.Ref {
	return actions.Ref{Kind: "v1/Pod", Namespace: "default", Name: name}
}
