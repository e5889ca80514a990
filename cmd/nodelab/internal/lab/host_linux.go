package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

// hostServers is how many of a lab's Linux hosts are servers. Any further ones are agents.
const hostServers = 3

// furnishHost turns the node's root into an ordinary Linux host, whose disk keeps the
// directories that k3s and the runner write to.
func furnishHost(config nodeConfig) error {
	errs := []error{unix.Sethostname([]byte(config.Node.Name)), writeText("/etc/hostname", config.Node.Name+"\n")}
	for _, dir := range []string{"/etc/nodefsm", "/etc/rancher", "/etc/systemd/system", "/usr/local/bin", "/var/lib", "/var/log"} {
		errs = append(errs, os.MkdirAll(dir, 0o755), os.MkdirAll("/persist"+dir, 0o755), unix.Mount("/persist"+dir, dir, "", unix.MS_BIND, ""))
	}
	const seeded = "/persist/seeded"
	if _, err := os.Stat(seeded); err == nil || config.Systemd {
		return errors.Join(errs...)
	}
	text := "profile: linux\n"
	if config.Nodes > 1 {
		role, address := actions.AsFounder, ""
		if n := config.Node.Number; n > 1 {
			role, address = map[bool]actions.LinuxRole{true: actions.AsServer, false: actions.AsAgent}[n <= hostServers], newNode(1).address().String()
		}
		text += fmt.Sprintf("cluster: {role: %s, address: %q, tokenFile: /etc/nodefsm/token}\n", role, address)
		errs = append(errs, writeText("/etc/nodefsm/token", "theTokenOfTheLabsHosts\n"))
	}
	return errors.Join(append(errs, writeText(actions.SettingsFile, text), writeText(seeded, ""), syncDisk())...)
}

func syncDisk() error {
	disk, err := os.Open("/persist")
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(disk.Fd())), disk.Close())
}

// unitDir holds all the units of a node's systemd, but for those in /etc/systemd/system. The host's
// own would load modules, set sysctls and the clock, and mount file systems.
const unitDir = "/run/lab/units"

func units() map[string]string {
	const plain = "[Unit]\nDefaultDependencies=no\n"
	return map[string]string{
		"sysinit.target": plain, "basic.target": plain, "network-online.target": plain, "shutdown.target": plain,
		"multi-user.target": plain + "Wants=lifeline.service\nAllowIsolate=yes\n",
		"lifeline.service":  plain + "[Service]\nExecStart=@" + selfInNode + " " + lifelineName + "\n",
	}
}

// becomeSystemd makes the host's own systemd the node's init, which starts nothing by itself.
// It returns only on failure.
func becomeSystemd(config nodeConfig, report func(error)) error {
	own, err := os.Readlink(pidNamespace)
	if err != nil || own == config.HostPIDNamespace {
		return errors.Join(errors.New("systemd runs only in a lab node, not in the host's PID namespace"), err)
	}
	errs := []error{os.RemoveAll("/etc/systemd/system.conf"), os.RemoveAll("/etc/systemd/system.conf.d"), os.MkdirAll(unitDir+".none", 0o755)}
	for name, text := range units() {
		errs = append(errs, writeText(unitDir+"/"+name, text))
	}
	// systemd closes the standard input, whose end says that the supervisor is gone.
	if err := errors.Join(append(errs, unix.Mkfifo(lifelineFile, 0o600))...); err != nil {
		return err
	}
	if _, err := spawnWith(os.Stdin, "/bin/sh", "sh", "-c", "cat >"+lifelineFile); err != nil {
		return err
	}
	const program = "/lib/systemd/systemd"
	if err := unix.Access(program, unix.X_OK); err != nil {
		return fmt.Errorf("%s: %w", program, err)
	}
	report(nil)
	return syscall.Exec(program, []string{program, "--unit=multi-user.target", "--log-target=console", "--default-standard-output=null"}, []string{
		"container=nodelab", "SYSTEMD_UNIT_PATH=/etc/systemd/system:" + unitDir,
		"SYSTEMD_GENERATOR_PATH=" + unitDir + ".none", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH=" + unitDir + ".none",
	})
}

const lifelineFile = "/run/lab/lifeline"

// holdLifeline powers the node off once the supervisor is gone, as the lab's own init does.
func holdLifeline(nodeConfig, []string) error {
	lifeline, err := os.Open(lifelineFile)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, lifeline) // any end is one
	return os.NewSyscallError("power off", unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}
