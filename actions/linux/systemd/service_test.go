package systemd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/linux"
)

const self, server, agent = "/home/user/noderunner", "k3s.service", "k3s-agent.service"

// rig is a host with systemd. It is also the runner's store, which is empty without its record.
type rig struct {
	*actionstest.FS
	t       *testing.T
	ctx     context.Context
	service Service
	stage   actions.Stage
	// ran lists the programs that were run, but for "systemctl cat".
	ran  []string
	busy string // a mount point
}

func onHost(t *testing.T, name string, test func(*testing.T, *rig)) {
	t.Run(name, func(t *testing.T) {
		actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
			r := &rig{FS: actionstest.NewFS(clock, actionstest.NewDisk()), t: t, ctx: ctx}
			host := actions.Host{FS: r.FS, Clock: clock, Launcher: &actionstest.Launcher{Program: r.run}, Changes: new(actions.Signal)}
			r.service = Service{Node: linux.New(linux.Config{Host: host, Recall: r, Settings: actions.LinuxSettings()}), Resting: true}
			r.put("/run/systemd/system/any", "")
			r.put(self, "the runner")
			test(t, r)
		})
	})
}

func (*rig) Load() error                                     { return nil }
func (*rig) Amend(func(actions.Memory) actions.Memory) error { return errors.ErrUnsupported }

func (r *rig) Memory() (m actions.Memory) {
	if r.has(record) {
		m.Stage = r.stage
	}
	return m
}

func (r *rig) run(_ context.Context, c actions.Command) ([]byte, error) {
	last := c.Args[len(c.Args)-1]
	if c.Args[0] == "cat" {
		name := unitDir + "/" + last
		dropIns, err := files.List(r.FS, name+".d")
		var text []byte
		for _, name := range append([]string{name}, dropIns...) {
			text = fmt.Appendf(text, "# %s\n%s\n", name, r.text(name))
		}
		return text, err
	}
	switch r.ran = append(r.ran, c.Path+" "+strings.Join(c.Args, " ")); {
	case c.Args[0] == "disable":
		return nil, files.Remove(r.FS, wants(last))
	case c.Path == "umount" && last == r.busy:
		return nil, errors.New("target is busy")
	case c.Path == "umount":
		return nil, r.Unmount(last)
	}
	return nil, nil
}

func wants(unit string) string { return unitDir + "/multi-user.target.wants/" + unit }

func (r *rig) has(name string) bool { return files.Present(r.FS, name) }

func (r *rig) put(name, text string) {
	require.NoError(r.t, files.Update(r.FS, name, []byte(text), 0o644))
}

func (r *rig) text(name string) string {
	text, _ := r.Read(name)
	return text
}

// unitText is laid out as the units of get.k3s.io are.
func unitText(name string, args ...string) string {
	text := "[Unit]\nDescription=Lightweight Kubernetes\n\n[Install]\nWantedBy=multi-user.target\n\n[Service]\nType=notify\n" +
		"EnvironmentFile=-/etc/default/%N\nEnvironmentFile=-/etc/sysconfig/%N\nEnvironmentFile=-" + unitDir + "/" + name + ".env\n" +
		"KillMode=process\n# A comment.\nExecStartPre=/bin/sh -xc '! /usr/bin/systemctl is-enabled --quiet nm-cloud-setup.service 2>/dev/null'\n" +
		"ExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/local/bin/k3s \\\n    " + map[string]string{server: "server", agent: "agent"}[name] + " \\\n"
	for _, arg := range args {
		text += "\t'" + arg + "' \\\n"
	}
	return text + "\n"
}

// getK3s leaves what get.k3s.io does, once k3s has run.
func (r *rig) getK3s(name string, args ...string) {
	r.put(unitDir+"/"+name, unitText(name, args...))
	require.NoError(r.t, files.Link(r.FS, unitDir+"/"+name, wants(name)))
	r.put(actions.UsualK3sBinary, "k3s")
	if r.put(k3s.DataDir+"/agent/server-ca.crt", "CA"); name == agent {
		r.stage = actions.StageAgent
	} else {
		r.put(k3s.SQLiteFile, "objects")
	}
}

// starters returns the units that the next boot would start.
func (r *rig) starters() (units []string) {
	for _, name := range []string{unitName, server, agent} {
		_, unless, _ := strings.Cut(r.text(former{name: name}.fence()), "[Unit]\nConditionPathExists=!")
		if _, err := r.Stat(wants(name)); err == nil && (unless == "" || !r.has(strings.TrimSpace(unless))) {
			units = append(units, name)
		}
	}
	return units
}

func (r *rig) must(tasks []actions.Task, err error) []actions.Task {
	require.NoError(r.t, err)
	return tasks
}

func (r *rig) toInstall() []actions.Task { return r.must(r.service.Install(r.ctx, self)) }

func (r *rig) toUninstall(purge bool) []actions.Task {
	return r.must(r.service.Uninstall(r.ctx, purge))
}

func (r *rig) do(tasks []actions.Task) {
	for _, task := range tasks {
		require.NoError(r.t, task.Do(r.ctx), task.What)
	}
}

// install goes on until the runner has made its record.
func (r *rig) install() {
	r.do(r.toInstall())
	r.put(record, "{}")
	r.ran = nil
}

func endsPods(tasks []actions.Task) bool {
	return slices.ContainsFunc(tasks, func(task actions.Task) bool { return task.What == "End every pod." })
}

func TestInstall_OnABlankHost(t *testing.T) {
	for name, c := range map[string]struct{ before, after string }{
		"with no configuration": {"", "profile: linux\n"},
		"with one":              {"profile: linux # mine\n", "profile: linux # mine\n"},
	} {
		onHost(t, name, func(t *testing.T, r *rig) {
			if c.before != "" {
				r.put(actions.SettingsFile, c.before)
			}
			tasks := r.toInstall()
			assert.False(t, r.has(Program) || r.has(unitDir) || len(r.ran) > 0, "a dry run changes nothing")
			r.do(tasks)
			r.Cut(actionstest.LoseAll())
			assert.Equal(t, []string{"the runner", c.after}, []string{r.text(Program), r.text(actions.SettingsFile)})
			assert.Equal(t, []string{unitName}, r.starters())
			assert.Equal(t, []string{"systemctl daemon-reload", "systemctl restart " + unitName}, r.ran)
		})
	}
}

func TestInstall_TakesOverArgumentsAndEnvironment(t *testing.T) {
	const agentEnv, joined = "K3S_TOKEN='K10ab::server:secret'\nK3S_URL='https://192.0.2.1:6443'\n", `{server: "https://192.0.2.1:6443", token: "K10ab::server:secret"}`
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, c := range map[string]struct {
		unit                   string
		args                   []string
		files                  map[string]string // below unitDir, unless absolute
		arguments, environment string
	}{
		"a plain server": {unit: server, arguments: "{}"},
		"a server with flags": {
			unit: server, args: []string{"--cluster-init", "--disable", "traefik", "--disable=servicelb", "-t", "a b", "--kubelet-arg", "--max-pods=50", "--write-kubeconfig-mode", "0644"},
			arguments: `{cluster-init: "true", disable+: [traefik, servicelb], token: a b, kubelet-arg+: [--max-pods=50], write-kubeconfig-mode: "0644"}`,
		},
		"an agent": {unit: agent, files: map[string]string{agent + ".env": agentEnv}, arguments: joined},
		"an agent saved on Windows": {
			unit: agent, files: map[string]string{agent: crlf(unitText(agent)), agent + ".env": crlf("# the shop's\n" + agentEnv + "NO_PROXY=a,b\n")},
			arguments: joined, environment: "NO_PROXY=\"a,b\"\n",
		},
		"a flag wins over a variable": {unit: server, args: []string{"--token=flag"}, files: map[string]string{server + ".env": "K3S_TOKEN=variable\n"}, arguments: "token: flag"},
		"a file wins over a line": {
			unit: server, files: map[string]string{server + ".env": `A='say "b"'`, server + ".d/own.conf": "[Service]\nEnvironment=A=line \"B=c d\"\n"},
			arguments: "{}", environment: `A="say \"b\""` + "\nB=\"c d\"\n",
		},
		"a drop-in replaces the command": {
			unit: server, args: []string{"--debug"}, files: map[string]string{server + ".d/own.conf": "[Service]\nExecStart=\nExecStart=/usr/local/bin/k3s server -i 192.0.2.2\n"},
			arguments: "node-ip: 192.0.2.2",
		},
		"addresses of both families":      {unit: server, args: []string{"--node-ip", "192.0.2.2", "--node-ip=2001:db8::2"}, arguments: `node-ip: "192.0.2.2,2001:db8::2"`},
		"k3s's file wins over a variable": {unit: server, files: map[string]string{server + ".env": "K3S_NODE_NAME=old\n", k3s.ConfigFile: "node-name: shop\n"}, arguments: "{}"},
		"a unit with a name of its own":   {unit: "k3s-shop.service", files: map[string]string{"k3s-shop.service": unitText(server, "--debug"), "k3s-backup.service": "[Unit]\n"}, arguments: `debug: "true"`},
		"variables in /etc/default":       {unit: agent, files: map[string]string{"/etc/default/k3s-agent": agentEnv}, arguments: joined},
	} {
		onHost(t, name, func(t *testing.T, r *rig) {
			r.getK3s(c.unit, c.args...)
			for name, text := range c.files {
				if !path.IsAbs(name) {
					name = unitDir + "/" + name
				}
				r.put(name, text)
			}
			r.do(r.toInstall())
			assert.YAMLEq(t, c.arguments, r.text(linux.Layout().Override))
			assert.Equal(t, c.environment, r.text(environmentFile))
			for _, name := range []string{linux.Layout().Override, environmentFile} {
				info, err := r.Stat(name)
				require.NoError(t, err)
				assert.EqualValues(t, 0o600, info.Mode().Perm(), name)
			}
			assert.Equal(t, []string{"systemctl daemon-reload", "systemctl stop " + c.unit, "systemctl restart " + unitName}, r.ran)
		})
	}
}

func TestInstall_AgainKeepsEditedArguments(t *testing.T) {
	onHost(t, server, func(t *testing.T, r *rig) {
		r.getK3s(server, "--debug")
		r.install()
		r.put(linux.Layout().Override, "edited: true\n")
		r.install()
		assert.Equal(t, "edited: true\n", r.text(linux.Layout().Override))
	})
}

func TestInstall_Refuses(t *testing.T) {
	flags := func(args ...string) func(*rig) { return func(r *rig) { r.getK3s(server, args...) } }
	for want, prepare := range map[string]func(*rig){
		"does not run systemd":            func(r *rig) { require.NoError(t, r.RemoveAll("/run/systemd")) },
		"has both k3s.service and":        func(r *rig) { r.getK3s(server); r.getK3s(agent) },
		"does not run /usr/local/bin/k3s": func(r *rig) { r.put(unitDir+"/"+server, "[Service]\nExecStart=/opt/bin/k3s server\n") },
		"read k3s.service":                func(r *rig) { r.getK3s(server); r.put(unitDir+"/"+server+".env", "K3S_TOKEN='secret\n") },
		"set node-ip":                     func(r *rig) { r.getK3s(server, "--flannel-iface=eth1"); r.put(k3s.EtcdWAL+"/0.wal", "") },
		"from another place":              flags("-c", "/opt/k3s.yaml"),
		"a k3s with data-dir":             flags("--data-dir", "/srv/k3s"),
		"a k3s with datastore-endpoint":   flags("--datastore-endpoint", "postgres://k3s:secret@db"),
		"a k3s with disable-agent":        flags("--disable-agent"),
		"two families": func(r *rig) {
			r.getK3s(server, "--cluster-cidr=10.42.0.0/16,2001:db8::/56")
			r.put(k3s.EtcdWAL+"/0.wal", "")
		},
		"a k3s with with-node-id":          flags("--with-node-id"),
		"flag token comes from a variable": flags("--token", "${secret}"),
		"1 from the end is no flag":        flags("--debug=true", "secret"),
	} {
		onHost(t, want, func(t *testing.T, r *rig) {
			prepare(r)
			tasks, err := r.service.Install(r.ctx, self)
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "secret")
			assert.Empty(t, tasks)
		})
	}
}

// eachCut cuts the power after each number of a command's tasks, and then gives the command again.
func eachCut(t *testing.T, prepare func(*rig), command func(*rig) []actions.Task, want string) {
	for done, all := 0, 1; done <= all; done++ {
		onHost(t, fmt.Sprint(want, " after ", done), func(t *testing.T, r *rig) {
			prepare(r)
			tasks := command(r)
			all = len(tasks)
			r.do(tasks[:done])
			r.Cut(actionstest.LoseAll())
			assert.Len(t, r.starters(), 1)

			tasks = command(r)
			assert.False(t, endsPods(tasks), "ends the pods")
			r.do(tasks)
			assert.Equal(t, []string{want}, r.starters())
		})
	}
}

func TestInstall_CutShortLeavesOneUnitToStart(t *testing.T) {
	for _, unit := range []string{server, agent} {
		eachCut(t, func(r *rig) { r.getK3s(unit) }, (*rig).toInstall, unitName)
	}
}

func TestUninstall_CutShortLeavesOneUnitToStart(t *testing.T) {
	for _, unit := range []string{server, agent} {
		eachCut(t, func(r *rig) { r.getK3s(unit); r.install() }, func(r *rig) []actions.Task { return r.toUninstall(false) }, unit)
	}
}

func TestUninstall_KeepsTheData(t *testing.T) {
	const stop, reload = "systemctl stop " + unitName, "systemctl daemon-reload"
	for name, c := range map[string]struct {
		prepare       func(*rig)
		ran, starters []string
		endsPods      bool
	}{
		"of its own k3s": {func(r *rig) { r.install(); r.put(k3s.SQLiteFile, "objects") }, []string{stop, reload}, nil, true},
		"of one that it hands back": {
			func(r *rig) { r.getK3s(server); r.install() }, []string{stop, reload, "systemctl start " + server, reload}, []string{server}, false,
		},
		"of a server that has become an agent": {
			func(r *rig) {
				r.getK3s(server)
				r.install()
				r.stage = actions.StageAgent
			}, []string{stop, "systemctl disable --now " + server, reload, reload}, nil, true,
		},
		"of one that it never adopted": {func(r *rig) { r.getK3s(server); r.put(Program, "") }, nil, []string{server}, false},
	} {
		onHost(t, name, func(t *testing.T, r *rig) {
			c.prepare(r)
			process := r.service.Launcher.Daemon(r.service.Server().Name)
			require.NoError(t, process.Start(actions.Command{}))
			tasks := r.toUninstall(false)
			r.do(tasks)
			assert.Equal(t, c.ran, r.ran)
			assert.Equal(t, c.starters, r.starters())
			assert.Equal(t, c.endsPods, endsPods(tasks))
			assert.Equal(t, c.ran == nil, process.Process().Remains, "k3s runs on")
			assert.Equal(t, "objects", r.text(k3s.SQLiteFile))
			for _, name := range []string{Program, unitFile, unitLink, former{name: server}.fence()} {
				assert.False(t, r.has(name), name)
			}
		})
	}
}

func TestUninstall_HandsNothingBackInTheMiddleOfAChange(t *testing.T) {
	onHost(t, server, func(t *testing.T, r *rig) {
		r.getK3s(server)
		r.install()
		r.service.Resting = false
		_, err := r.service.Uninstall(r.ctx, false)
		assert.ErrorContains(t, err, "in the middle of a change")
	})
}

func TestInstall_FindsNoFaultInAMemberThatItHasYetToAdopt(t *testing.T) {
	onHost(t, agent, func(t *testing.T, r *rig) {
		r.getK3s(agent)
		r.put(k3s.ConfigFile, "server: https://192.0.2.1:6443\ntoken: secret\n")
		_, problems := r.service.Look()
		assert.Empty(t, problems)
	})
}

func TestUninstall_RefusesAUnitThatNoLongerFits(t *testing.T) {
	for want, args := range map[string][]string{"an earlier token": {"--token", "old"}, "has left that cluster": {"--server", "https://192.0.2.1:6443"}} {
		onHost(t, want, func(t *testing.T, r *rig) {
			r.getK3s(server, args...)
			r.install()
			r.put(k3s.TokenFile, "new\n")
			_, err := r.service.Uninstall(r.ctx, false)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestUninstall_LeavesNoNoteToMisleadALaterInstall(t *testing.T) {
	onHost(t, agent, func(t *testing.T, r *rig) {
		r.getK3s(agent)
		r.install()
		note, backup := linux.Layout().GoodOverride, r.service.Aside.Dir+"/backup-1/file"
		r.put(note, "")
		r.put(backup, "")
		r.do(r.toUninstall(false))
		assert.Equal(t, []bool{false, true}, []bool{r.has(note), r.has(backup)})
	})
}

func TestPurge_SeesAMountBehindALink(t *testing.T) {
	onHost(t, server, func(t *testing.T, r *rig) {
		r.getK3s(server)
		r.install()
		r.put("/srv/storage/orders", "kept")
		require.NoError(t, errors.Join(r.MkdirAll("/ssd/kubelet/pods/v", 0o755), r.Bind("/srv/storage", "/ssd/kubelet/pods/v"), r.Symlink("../../ssd/kubelet", "/var/lib/kubelet")))
		require.NoError(t, files.Empty(r.FS, "/var/lib/kubelet"))
		r.busy = "/var/lib/kubelet/pods/v"
		assert.ErrorContains(t, r.service.purge().Do(r.ctx), "still mounted: "+r.busy)
		assert.Equal(t, "kept", r.text("/srv/storage/orders"))
	})
}

func TestPurge_DeletesNothingThroughAMount(t *testing.T) {
	const volume, storage = "/var/lib/kubelet/pods/p/volumes/v", "/srv/storage"
	for name, busy := range map[string]string{"that ends": "", "that is busy": volume} {
		onHost(t, name, func(t *testing.T, r *rig) {
			r.getK3s(server)
			r.install()
			r.put(storage+"/orders", "kept")
			r.put("/usr/local/bin/crictl", "kept")
			require.NoError(t, errors.Join(r.MkdirAll(volume, 0o755), r.Bind(storage, volume),
				r.Symlink(storage, k3s.DataDir+"/storage"), r.Symlink("k3s", "/usr/local/bin/kubectl")))
			r.busy = busy

			tasks := r.toUninstall(true)
			r.do(tasks[:len(tasks)-2])
			if err := tasks[len(tasks)-2].Do(r.ctx); busy == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, "still mounted: "+volume)
			}
			for _, name := range []string{k3s.SQLiteFile, "/var/lib/kubelet", record, actions.SettingsFile, actions.UsualK3sBinary, "/usr/local/bin/kubectl"} {
				assert.Equal(t, busy != "", r.has(name), name)
			}
			assert.Equal(t, []string{"kept", "kept"}, []string{r.text(storage + "/orders"), r.text("/usr/local/bin/crictl")})
			assert.Empty(t, r.starters())
		})
	}
}
