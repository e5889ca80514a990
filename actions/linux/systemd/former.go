package systemd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	unitfile "github.com/coreos/go-systemd/v22/unit"
	"github.com/google/shlex"
	"github.com/spf13/afero"
	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/linux"
)

// former is the unit that get.k3s.io has made. The zero value is none.
type former struct {
	name string
	// command is its ExecStart, and environment what its files and lines give that.
	command     []string
	environment map[string]string
}

func (f former) isAgent() bool { return len(f.command) > 1 && f.command[1] == "agent" }

// fence is the drop-in by which it does not start while the runner is installed.
func (f former) fence() string { return unitDir + "/" + f.name + ".d/nodefsm.conf" }

func (s Service) former(ctx context.Context) (f former, err error) {
	units, _ := afero.Glob(s.FS, unitDir+"/k3s*.service") // the pattern is well formed
	for _, unit := range units {
		name := path.Base(unit)
		if text, _ := files.Text(s.FS, unit); name != "k3s.service" && name != "k3s-agent.service" && !strings.Contains(text, "Description=Lightweight Kubernetes") {
			continue // INSTALL_K3S_NAME gives a unit another name, but this one is somebody else's
		} else if f.name != "" {
			return f, fmt.Errorf("this host has both %s and %s; remove the one that it does not use", name, f.name)
		}
		f.name, f.environment = name, map[string]string{}
		text, err := s.Launcher.Run(ctx, actions.Command{Path: "systemctl", Args: []string{"cat", name}}) // with its drop-ins
		if err == nil {
			err = f.read(s.FS, text)
		}
		if err != nil {
			return f, fmt.Errorf("read %s: %w", name, err)
		}
	}
	return f, nil
}

// read lets a file's variables win over the unit's own, as systemd does.
func (f *former) read(fsys actions.FS, text []byte) error {
	options, err := unitfile.DeserializeOptions(bytes.NewReader(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))))
	var inline, inFiles []string
	for _, option := range options {
		value := strings.ReplaceAll(option.Value, "\\\n", " ")
		var words []string
		var failure error
		switch option.Name {
		case "ExecStart":
			f.command, failure = shlex.Split(strings.TrimSuffix(strings.TrimSpace(value), "\\"))
		case "Environment":
			words, failure = shlex.Split(value)
			inline = append(inline, words...)
		case "EnvironmentFile":
			var content []byte
			if content, failure = files.Read(fsys, strings.ReplaceAll(strings.TrimPrefix(value, "-"), "%N", strings.TrimSuffix(f.name, ".service")), k3s.ConfigLimit); failure == nil {
				words, failure = shlex.Split(string(content))
			}
			inFiles = append(inFiles, words...)
		}
		err = errors.Join(err, files.IgnoreMissing(failure))
	}
	for _, word := range append(inline, inFiles...) {
		if name, value, assigns := strings.Cut(word, "="); assigns {
			f.environment[name] = value
		}
	}
	return err
}

// settings returns its arguments as a file of k3s's configuration, and the rest of its
// environment as a file for systemd.
func (f former) settings(n *linux.Node) (arguments []byte, environment string, err error) {
	if len(f.command) < 2 || f.command[0] != linux.Layout().Binary {
		return nil, "", fmt.Errorf("it does not run %s", linux.Layout().Binary)
	}
	values := map[string][]string{}
	inFiles, _ := n.OperatorsSettings([]byte{}) // those win over variables; the caller tells of a flaw
	for _, name := range slices.Sorted(maps.Keys(f.environment)) {
		key, decides := map[string]string{
			"K3S_URL": "server", "K3S_TOKEN": "token", "K3S_TOKEN_FILE": "token-file", "K3S_NODE_NAME": "node-name",
			"K3S_CLUSTER_INIT": "cluster-init", "K3S_DATA_DIR": "data-dir", "K3S_CONFIG_FILE": "config", "K3S_DATASTORE_ENDPOINT": "datastore-endpoint",
		}[name]
		if value := f.environment[name]; decides && inFiles[key] == "" {
			values[key] = []string{value}
		} else if !decides {
			environment += name + `="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + "\"\n"
		}
	}
	if err := addFlags(values, f.command[2:]); err != nil {
		return nil, "", err
	} else if values["config"] != nil {
		return nil, "", errors.New("it reads its configuration from another place than k3s's usual one")
	}
	settings := map[string]any{}
	for key, all := range values {
		switch {
		case repeats(key): // these add to what the files say
			settings[key+"+"] = all
		case strings.HasSuffix(key, "-ip"), strings.HasSuffix(key, "-cidr"), key == "cluster-dns": // one of each family
			settings[key] = strings.Join(all, ",")
		default:
			settings[key] = all[len(all)-1]
		}
	}
	arguments, err = yaml.Marshal(settings)
	return arguments, environment, err
}

func repeats(key string) bool {
	return strings.HasSuffix(key, "-arg") || slices.Contains([]string{"disable", "tls-san", "node-label", "node-taint", "airgap-extra-registry"}, key)
}

// addFlags takes a flag with no value after it for a switch. It quotes none, which may be a token.
func addFlags(values map[string][]string, args []string) error {
	long := map[string]string{"t": "token", "s": "server", "d": "data-dir", "o": "write-kubeconfig", "i": "node-ip", "c": "config", "l": "log"}
	for len(args) > 0 {
		key, value, given := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		if !strings.HasPrefix(args[0], "-") || strings.Contains(args[0], "$") && !given {
			return fmt.Errorf("its argument %d from the end is no flag", len(args))
		}
		switch key, args = cmp.Or(long[key], key), args[1:]; {
		case given:
		case len(args) > 0 && (repeats(key) || !strings.HasPrefix(args[0], "-")):
			value, args = args[0], args[1:]
		default:
			value = "true"
		}
		if strings.Contains(value, "${") || strings.HasPrefix(value, "$") {
			return fmt.Errorf("the value of its flag %s comes from a variable; write it out", key)
		}
		values[key] = append(values[key], value)
	}
	return nil
}
