//go:build lab && soak

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	// healing is how long a damaged node is given, and pristine where the sweep keeps its files as they were.
	healing  = 2 * time.Minute
	pristine = "/persist/pristine"

	userObjects = `
{apiVersion: v1, kind: Secret, metadata: {name: user}, stringData: {word: kept}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: user}
spec: {storageClassName: user, capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: ` + userVolume + `}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: user}
spec: {storageClassName: user, volumeName: user, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: user}
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: user}}]
  containers:
  - name: main
    image: busybox:1.36
    command: [sh, -c, 'while :; do echo $WORD $(cat /data/file) | nc -l -p 8080; done']
    env: [{name: WORD, valueFrom: {secretKeyRef: {name: user, key: word}}}]
    volumeMounts: [{name: data, mountPath: /data}]
`
	// askUser prints the Secret's word and the volume's, as the pod serves them to the debug user's address for it.
	askUser = `ip=$(kubectl --kubeconfig /run/.kube/k3s/user.yaml --request-timeout 5s get pod user -o jsonpath='{.status.podIP}') && busybox nc -w 2 "$ip" 8080`
)

// TestDamageSweep does each harm to each kind of file of an installed node. The
// node must heal, or name the file and work again once that is put back.
func TestDamageSweep(t *testing.T) {
	n := up(t).node("node1")
	n.sh("mkdir " + userVolume + "; echo data >" + userVolume + "/file")
	n.await("kubectl get serviceaccount default -o name", "serviceaccount/default")
	require.NoError(t, n.with(userObjects, "kubectl apply -f -").err)
	n.await(askUser, "kept data")
	n.sh("noderunner backup; sync -f /persist")

	s := &sweep{disk: filepath.Join(n.dir, "lab-state/node1/persist.img")}
	samples, unknown := classify(n.cutAnd(`find /persist -xdev \( -type f -o -type l \) -printf '%y %p\n'`))
	require.Empty(t, unknown, "these files are of no kind")
	copyDisk(t, s.disk, s.disk+".whole")
	for _, h := range []harm{emptied, halved, noise, deleted, unreadable} {
		for r := derived; r < rounds; r++ {
			t.Run(fmt.Sprint(h, "/round ", r), func(t *testing.T) {
				s.try(lab{t, n.dir}.node(n.name), h, slices.DeleteFunc(slices.Clone(samples), func(k sample) bool { return k.round != r }))
			})
		}
	}
	// Not logged, so that it shows without -v.
	fmt.Printf("The lab's damage sweep, in %d boots: %d runs healed, %d named the file %q, %d failed\n", s.boots, s.healed, len(s.named), s.named, s.failed)
}

// sweep counts runs, each of one harm to all files of one kind.
type sweep struct {
	disk                  string
	boots, healed, failed int
	named                 []string
}

// try harms the kinds in one boot, and in halves if the node does not heal. The node is off before and after.
func (s *sweep) try(n node, h harm, samples []sample) {
	var names, victims []string
	for _, k := range samples {
		require.NotEmpty(n.t, k.victims(h), "the node has no file of the kind %q", k.name)
		names, victims = append(names, k.name), append(victims, k.victims(h)...)
	}
	copyDisk(n.t, s.disk+".whole", s.disk)
	n.run("boot", n.name, "--entrypoint", "true")
	script := h.to(`$(cat /run/victims)`)
	if len(samples) == 1 {
		script = "mkdir " + pristine + "; xargs cp -a --parents -t " + pristine + " </run/victims\n" + script
	}
	require.NoError(n.t, n.with(strings.Join(victims, "\n"), "set -f; cat >/run/victims\n"+script+"sync -f /persist").err)

	took, fault := s.reboot(n)
	n.t.Logf("%s %q: after %s: %v", h, names, took.Round(time.Second), fault)
	switch {
	case fault == nil:
		s.healed += len(samples)
	case len(samples) == 1:
		s.judge(n, h, samples[0], fault)
	default:
		n.run("cut", n.name)
		s.try(n, h, samples[:len(samples)/2])
		s.try(n, h, samples[len(samples)/2:])
		return
	}
	n.run("cut", n.name)
}

// judge takes a node that has not healed.
func (s *sweep) judge(n node, h harm, k sample, fault error) {
	status := n.try("noderunner status").stdout
	if !slices.ContainsFunc(k.victims(h), func(path string) bool {
		return strings.Contains(status, path) || strings.Contains(status, strings.Replace(path, "/persist/vault/kube/", "/var/lib/", 1))
	}) {
		s.failed++
		assert.Fail(n.t, "the node neither heals nor names the file", "%s %s: %v", h, k.name, fault)
		n.logEvidence()
		return
	}
	n.run("cut", n.name)
	n.run("boot", n.name, "--entrypoint", "true")
	n.sh("cp -a --remove-destination " + pristine + "/persist/. /persist; sync -f /persist")
	if _, err := s.reboot(n); !assert.NoError(n.t, err, "%s %s: with the files put back", h, k.name) {
		s.failed++
		return
	}
	s.named = append(s.named, fmt.Sprint(h, " ", k.name))
}

// reboot returns what the node still lacks when its time is up.
func (s *sweep) reboot(n node) (took time.Duration, fault error) {
	s.boots++
	start := time.Now()
	n.powerCycle()
	for fault = n.works(start); fault != nil && time.Since(start) < healing; fault = n.works(start) {
		time.Sleep(time.Second)
	}
	return time.Since(start), fault
}

// works returns nil if the node says that it is ready, and has really run all its pods since a boot.
func (n node) works(boot time.Time) error {
	if err := n.try("noderunner wait --for running --timeout 3s").err; err != nil {
		return err
	}
	var pods struct {
		Items []struct {
			Metadata struct{ Name string }
			Status   struct {
				Phase             string
				ContainerStatuses []struct {
					Ready bool
					State struct{ Running struct{ StartedAt time.Time } }
				}
			}
		}
	}
	r := n.try("kubectl --request-timeout 5s get pods -A -o json")
	if err := errors.Join(r.err, json.Unmarshal([]byte(r.stdout), &pods)); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		runs := pod.Status.Phase == "Running"
		for _, c := range pod.Status.ContainerStatuses {
			runs = runs && c.Ready && c.State.Running.StartedAt.After(boot)
		}
		if !runs && pod.Status.Phase != "Succeeded" {
			return fmt.Errorf("pod %s does not run", pod.Metadata.Name)
		}
	}
	if r := n.try(askUser); r.stdout != "kept data" {
		return errors.Join(fmt.Errorf("the user's pod serves %q", r.stdout), r.err)
	}
	return nil
}

// copyDisk makes a new file, since a loop device may not have let go of the old one yet.
func copyDisk(t *testing.T, from, to string) {
	t.Helper()
	require.NoError(t, os.RemoveAll(to))
	out, err := exec.Command("cp", "--sparse=always", from, to).CombinedOutput()
	require.NoError(t, err, "%s", out)
}
