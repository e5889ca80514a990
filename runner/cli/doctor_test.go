//go:build linux

package cli

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
)

const savedCA = savedDir + "/rancher/k3s/server/tls/server-ca"

// furnish gives the node all that the doctor looks for.
func (r *rig) furnish() {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	require.NoError(r.t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(r.t, err)
	r.write(savedCA+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		savedCA+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey})))
	r.touch(savedDir+"/rancher/k3s/server/token", "/bin/mount", "/sbin/modprobe", "/sbin/reboot", "/usr/sbin/iscsid", "/usr/libexec/cni/host-local",
		pillarBin+"zedkube", "/etc/multus-daemonset.yaml", "/etc/debuguser-role-binding.yaml", "/etc/rancher/k3s/config.yaml", "/etc/containerd/config-k3s.toml")
	r.write("/etc/nodefsm/config.yaml", "addOns: {kubevirt: false, longhorn: false, descheduler: false}")
}

func TestDoctor_FindsEachFlawAndChangesNothing(t *testing.T) {
	fill := func(r *rig) {
		disk := actionstest.NewDisk()
		disk.SetFree(1 << 20)
		require.NoError(t, r.host.FS.(*actionstest.FS).Mount("/persist", disk))
	}
	for _, c := range []struct {
		check   actions.Check
		verdict actions.Verdict
		detail  string
		spoil   func(*rig)
	}{
		{"host", actions.Failed, `"btrfs", not ext4 or zfs`, func(r *rig) { r.write("/run/eve.persist_type", "btrfs") }},
		{"identity", actions.Failed, "no device name", func(r *rig) { r.remove(nodeInfo) }},
		{"vault", actions.Failed, "mounted /var/lib", func(r *rig) { r.remove("/run/nodefsm") }},
		{"inputs", actions.Failed, override + ": not applied", func(r *rig) { r.write(override, "- a") }},
		{"inputs", actions.Warned, "pillar to decrypt the token", func(r *rig) { r.wantCluster(`""`) }},
		{"programs", actions.Failed, "modprobe", func(r *rig) { require.NoError(t, r.host.FS.Chmod("/sbin/modprobe", 0o644)) }},
		{"programs", actions.Failed, actions.EVEK3sBinary, func(r *rig) { r.remove(actions.EVEK3sBinary) }},
		{"image", actions.Failed, "/etc/lh-cfg-*.yaml", func(r *rig) { r.remove("/etc/nodefsm") }},
		{"disk", actions.Failed, "/persist has 1 of", fill},
		{"clock", actions.Failed, "it says 1970-01-01", func(r *rig) { r.clock.SetNow(time.Unix(0, 0)) }},
		{"journal", actions.Warned, "the clock is behind", func(r *rig) { r.clock.SetNow(r.clock.Now().Add(-time.Hour)) }},
		{"snapshot", actions.Warned, "there is none", func(r *rig) { r.remove(savedDir) }},
		{"snapshot", actions.Failed, "token has changed", func(r *rig) { r.write(savedDir+"/rancher/k3s/server/token", "") }},
		{"snapshot", actions.Failed, "server-ca.key has changed", func(r *rig) { r.touch(savedCA + ".key") }},
		{"holds", actions.Warned, "wait_longhorn", func(r *rig) { r.touch("/persist/k3s/wait_longhorn") }},
		{"record", actions.Warned, "unusable record", func(r *rig) { r.touch("/persist/nodefsm/state.json") }},
		{"runner", actions.Failed, "no runner is running", func(r *rig) { r.stop() }},
	} {
		t.Run(string(c.check), func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.furnish()
				r.start()
				isIt := func(f actions.Finding) bool { return f.Check == c.check && f.Verdict == c.verdict }
				require.False(t, slices.ContainsFunc(decode[[]actions.Finding](t, r.ok("noderunner doctor --json")), isIt))

				c.spoil(r)
				r.host.FS = r.host.FS.(*actionstest.FS).WithHook(func(e actionstest.Effect) error {
					t.Errorf("the doctor has an effect: %v", e)
					return nil
				})
				got := r.run("noderunner doctor --json")
				findings := decode[[]actions.Finding](t, got.out)
				i := slices.IndexFunc(findings, isIt)
				require.GreaterOrEqual(t, i, 0, got.out)
				assert.Contains(t, findings[i].Detail, c.detail)
				assert.Contains(t, r.run("noderunner doctor").out, "Remedy: "+findings[i].Remedy+"\n")
				assert.NotEmpty(t, findings[i].Remedy)
				assert.Equal(t, c.verdict == actions.Failed, got.status == 1)
			})
		})
	}
}
