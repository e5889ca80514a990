//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// harm is one way to damage a file.
type harm string

const (
	emptied harm = "emptied"
	halved  harm = "halved"
	noise   harm = "noise"
	deleted harm = "deleted"
	// unreadable makes it a link to itself, since no mode stops root.
	unreadable harm = "unreadable"
)

// to returns a script that does the harm to files, which may be the shell's
// patterns. It fails if one is missing. A damaged file keeps its time, as one that rots does.
func (h harm) to(files ...string) string {
	inPlace := func(command string) string {
		return `size=$(stat -c %s "$f"); time=$(stat -c %y "$f"); ` + command + `; touch -d "$time" "$f"`
	}
	command := map[harm]string{
		emptied:    inPlace(`truncate -s 0 "$f"`),
		halved:     inPlace(`truncate -s $((size / 2)) "$f"`),
		noise:      inPlace(`head -c "$size" /dev/urandom >"$f"`),
		deleted:    `rm "$f"`,
		unreadable: `rm "$f"; ln -s "${f##*/}" "$f"`,
	}[h]
	return fmt.Sprintf("for f in %s; do %s; done\n", strings.Join(files, " "), command)
}

// Scripts for [node.sh], or for [node.bootAfter] to hold from the start of a boot.
const (
	dropRoute    = "ip route del default"
	restoreRoute = "ip route replace default via 10.77.0.1"
	// dropAddress leaves eth0 as it is before DHCP has answered.
	dropAddress = "ip -4 address flush dev eth0"
	// readOnlyDisk works only while no file is open for writing, so at a boot.
	readOnlyDisk = "mount -o remount,ro /persist"
)

// moveTo returns a script that gives eth0 an address in 10.77.0.0/24 and its route, until the next boot.
func moveTo(address string) string {
	return dropAddress + " && ip address add " + address + "/24 dev eth0 && " + restoreRoute
}

// renameTo returns a script that publishes another name for the device. Only
// an EVE that keeps the topic in /persist remembers it at the next boot.
func renameTo(name string) string {
	return `find /persist/status /run -maxdepth 4 -path '*/zedagent/EdgeNodeInfo/global.json' -exec ` +
		`sed -i 's/"DeviceName":"[^"]*"/"DeviceName":"` + name + `"/' {} + && sync -f /persist`
}

// bootAfter powers the node on, and runs script before the runner. It runs again if the node reboots itself.
func (n node) bootAfter(script string) {
	n.t.Helper()
	n.run("boot", n.name, "--entrypoint", "set -e\n"+script+"\nexec noderunner run")
}

// cutAnd cuts the power and runs script on what the disk has kept, with /var/lib
// in its usual place and no runner. It returns the output, and leaves the node off.
func (n node) cutAnd(script string) string {
	n.t.Helper()
	n.run("cut", n.name)
	n.run("boot", n.name, "--entrypoint", "true")
	out := n.sh("[ ! -d /persist/vault/kube ] || mount --bind /persist/vault/kube /var/lib\n" + script + "\nsync -f /persist")
	n.run("cut", n.name)
	return out
}

// damage harms files between a cut and the next boot.
func (n node) damage(h harm, files ...string) {
	n.t.Helper()
	n.cutAnd(h.to(files...))
	n.run("boot", n.name)
}

// TestSandbox_Harm runs no runner: it checks that each harm is done.
func TestSandbox_Harm(t *testing.T) {
	t.Parallel()
	n := up(t, "--no-wait", "--entrypoint", "true").node("node1")
	n.sh(`mkdir /persist/vault/kube; cd /persist/vault/kube
		for f in emptied halved noise deleted unreadable; do printf 12345678 >$f; touch -d @1000 $f; done; sync -f .`)
	n.cutAnd("cd /var/lib\n" + emptied.to("emptied") + halved.to("halved") + noise.to("noise") + deleted.to("deleted"))
	n.run("boot", n.name)
	n.damage(unreadable, "/var/lib/unread*")
	assert.Equal(t, "emptied 0 1000\nhalved 4 1000\nnoise 8 1000", n.sh("cd /persist/vault/kube; stat -c '%n %s %Y' emptied halved noise"))
	assert.NotEqual(t, "12345678", n.sh("cat /persist/vault/kube/noise"))
	assert.False(t, n.exists("/persist/vault/kube/deleted"))
	assert.Contains(t, n.try("cat /persist/vault/kube/unreadable").stderr, "symbolic links")
	assert.Error(t, n.with("", emptied.to("/persist/missing")).err)

	n.sh(renameTo("other"))
	n.run("cut", n.name)
	n.bootAfter(moveTo("10.77.0.99") + "\n" + readOnlyDisk + "\ntouch /run/done\nexit")
	n.await("ls /run/done", "/run/done")
	assert.Contains(t, n.sh("cat /persist/status/zedagent/EdgeNodeInfo/global.json"), `"DeviceName":"other"`)
	assert.Contains(t, n.try("touch /persist/new").stderr, "Read-only")
	assert.Contains(t, n.sh("ip route get 10.1.1.1"), "via 10.77.0.1 dev eth0 src 10.77.0.99")
	assert.Empty(t, n.sh(dropRoute+"; ip route show default"))
	n.powerCycle()
}
