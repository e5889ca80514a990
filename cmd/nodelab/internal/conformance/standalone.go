package conformance

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

const sigtermStatus = 128 + 15

func standalone(s server) {
	s.prepare()
	s.serve()
	s.awaitReadyNode(s.name)
	_, password, _ := strings.Cut(strings.TrimSpace(s.Read(tokenFile)), "::server:")
	require.NotEmpty(s.t, password)
	assert.Equal(s.t, s.fullToken(password), s.Read(tokenFile))
	assert.Contains(s.t, s.Read(passwdFile), password+",server,server,")
	assert.Contains(s.t, s.Read(kubeconfig), "server: https://127.0.0.1:6443\n")
	assert.Contains(s.t, s.Read(kubeconfig), base64.StdEncoding.EncodeToString([]byte(s.Read(serverCA))))
	assert.True(s.t, s.Exists(stateDB))
	assert.False(s.t, s.Exists(etcdLog))
	require.NoError(s.t, s.Create(configMap("kept")))

	assert.Equal(s.t, 0, s.stop(), "the status after SIGTERM")
	assert.False(s.t, s.Ready())
	assert.True(s.t, s.Exists(kubeconfig), "the kubeconfig outlives the server")

	s.Write(kubeconfig, "")
	s.serve()
	assert.True(s.t, s.has(configMap("kept")))
	assert.Equal(s.t, s.fullToken(password), s.Read(tokenFile), "the password is kept")
	s.Terminate(2)
	assert.Equal(s.t, 1, s.awaitExit(), "the status after a second SIGTERM")

	s.serve()
	s.TerminateParent()
	assert.Equal(s.t, sigtermStatus, s.awaitExit(), "the parent handles no signal, and its child follows it")
}

func tokens(s server) {
	rotate := func(args ...string) error {
		_, err := s.Run(append([]string{"token", "rotate"}, args...)...)
		return err
	}
	s.configure("token: first")
	s.prepare()
	require.Error(s.t, rotate("--token", "first", "--new-token", "second"), "it needs a server")
	s.serve()

	require.NoError(s.t, rotate("--new-token", "second"))
	assert.Equal(s.t, s.fullToken("second"), s.Read(tokenFile))
	assert.Contains(s.t, s.Read(passwdFile), "second,server,server,")
	assert.Error(s.t, rotate("--new-token", "second"), "a server accepts only the password it started with")
	require.NoError(s.t, rotate("--token", "first", "--new-token", "second"))

	s.stop()
	s.refuse(1, "encrypted with different token")
	s.configure("token: second")
	s.serve()
	s.configure()
	s.restart()

	const unusable = "abcdef.0123456789abcdef"
	assert.Error(s.t, rotate("--new-token", unusable))
	assert.Contains(s.t, s.Read(tokenFile), unusable, "the token file is no proof of a rotation")
}

func bootstrapFiles(s server) {
	const serviceKey, psk, cache = tlsDir + "/service.key", serverDir + "/cred/ipsec.psk", tlsDir + "/dynamic-cert.json"
	s.prepare()
	s.serve()
	ca, key, secret := s.Read(serverCA), s.Read(serviceKey), s.Read(psk)
	s.stop()

	s.Write(psk, "another\n")
	s.Age(psk, -time.Minute)
	s.refuse(1, "ipsec.psk newer than datastore")
	s.Age(psk, time.Hour)
	s.RemoveAll(serviceKey)
	s.serve()
	assert.Equal(s.t, secret, s.Read(psk), "an older file is overwritten")
	assert.Equal(s.t, key, s.Read(serviceKey), "a missing file is restored")
	s.stop()

	s.Write(cache, "")
	s.stall("TLS handshake error")
	assert.False(s.t, s.Ready())
	s.stop()
	s.RemoveAll(cache)
	s.Write(tlsDir+"/client-admin.crt", "")
	s.refuse(1, "")

	// With no tls directory nothing is compared, so the newer file is overwritten too.
	s.Write(psk, "another\n")
	s.Age(psk, -time.Minute)
	s.RemoveAll(tlsDir)
	s.serve()
	assert.Equal(s.t, ca, s.Read(serverCA))
	assert.Equal(s.t, secret, s.Read(psk))
}

func agent(s server) {
	const hostLocal = "/usr/bin/host-local"
	secret := actions.Ref{Kind: "v1/Secret", Namespace: "kube-system", Name: s.name + ".node-password.k3s"}
	s.prepare()
	s.Write(nodePassword, "")
	s.stall("node password not set")
	assert.Empty(s.t, s.Read(nodePassword))
	s.stop()

	s.RemoveAll(nodePassword)
	s.Rename(hostLocal, hostLocal+".away")
	s.stall("host-local")
	s.await("the API", s.Ready)
	assert.False(s.t, s.has(nodeRef(s.name)))
	s.Rename(hostLocal+".away", hostLocal)

	s.restart()
	s.awaitReadyNode(s.name)
	s.awaitObject(secret, true)
	assert.Regexp(s.t, `^[0-9a-f]{32}\n?$`, s.Read(nodePassword))

	// A server whose own password has changed only complains.
	s.RemoveAll(nodePassword)
	s.restart()
	s.await("a complaint", func() bool { return s.logged("hash does not match") })
	require.True(s.t, s.Ready())
	require.NoError(s.t, s.Delete(nodeRef(s.name)))
	s.awaitObject(secret, false)
}

func (s server) writeManifest(file string, configMaps ...string) {
	var documents []string
	for _, name := range configMaps {
		documents = append(documents, fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: kube-system}\n", name))
	}
	s.Write(manifestsDir+file, strings.Join(documents, "---\n"))
}

func manifests(s server) {
	localPath := actions.Ref{Kind: "storage.k8s.io/v1/StorageClass", Name: "local-path"}
	s.writeManifest(".hidden.yaml", "hidden")
	s.writeManifest("notes.txt", "notes")
	s.writeManifest("skipped.yaml", "skipped")
	s.Write(manifestsDir+"skipped.yaml.skip", "")
	s.writeManifest("removed.yaml", "orphan")
	s.writeManifest("z/pair.v2.yml", "one", "two")
	s.prepare()
	s.serve()

	s.awaitObject(configMap("two"), true)
	assert.True(s.t, s.has(actions.Ref{Kind: "k3s.cattle.io/v1/Addon", Namespace: "kube-system", Name: "pair"}))
	assert.True(s.t, s.has(localPath))
	for _, ignored := range []string{"hidden", "notes", "skipped"} {
		assert.False(s.t, s.has(configMap(ignored)), ignored)
	}

	s.RemoveAll(manifestsDir + "removed.yaml")
	s.writeManifest("z/pair.v2.yml", "one")
	s.awaitObject(configMap("two"), false)
	assert.True(s.t, s.has(configMap("one")))
	assert.True(s.t, s.has(configMap("orphan")), "removing a file deletes nothing")

	s.configure("disable: local-storage")
	s.restart()
	s.awaitObject(localPath, false)
	s.await("the disabled file to go", func() bool { return !s.Exists(manifestsDir + "local-storage.yaml") })
}
