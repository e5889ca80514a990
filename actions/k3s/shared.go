package k3s

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// takenDropIn gives k3s the cluster's value of each shared setting in which this node differs.
const takenDropIn = "98-cluster-settings.yaml"

// merged is k3s's configuration files as k3s puts them together. A scalar is a list of one.
type merged map[string][]string

// merge reads the configuration as it will be with our drop-ins in place.
func (s *Steps) merge(ours dropIns) (merged, error) {
	names, err := s.configFiles(s.Layout.config(), slices.Collect(maps.Keys(ours))...)
	if err != nil {
		return nil, err
	}
	m := merged{}
	for _, name := range names {
		content, planned := ours[path.Base(name)]
		if !planned {
			if content, err = s.readConfig(name); files.IgnoreMissing(err) != nil {
				return nil, err
			}
		}
		m.add(content)
	}
	return m, nil
}

// configFiles lists a main file and its drop-ins, with some that are yet to be, as k3s reads them.
func (s *Steps) configFiles(main string, planned ...string) ([]string, error) {
	names, err := files.List(s.FS, main+".d")
	for _, name := range planned {
		names = append(names, path.Join(main+".d", name))
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		ext := strings.ToLower(path.Ext(name))
		return ext != ".yaml" && ext != ".yml"
	})
	slices.Sort(names)
	return slices.Concat([]string{main}, slices.Compact(names)), err
}

// add takes a file that [checkOverride] accepts.
func (m merged) add(content []byte) {
	for entry := range slices.Chunk(rootOf(content).Content, 2) {
		key, appends := strings.CutSuffix(entry[0].Value, "+")
		if !appends {
			m[key] = nil
		}
		items := []*yaml.Node{cmp.Or(entry[1].Alias, entry[1])}
		if items[0].Kind == yaml.SequenceNode {
			items = items[0].Content
		}
		for _, item := range items {
			for value := range strings.SplitSeq(cmp.Or(item.Alias, item).Value, ",") {
				m[key] = append(m[key], strings.TrimSpace(value))
			}
		}
	}
}

// isTrue allows for YAML 1.1, which k3s reads.
func isTrue(value string) bool {
	return slices.Contains([]string{"true", "t", "1", "yes", "y", "on"}, strings.ToLower(value))
}

// shared spells the values as a server reports them.
func (m merged) shared() k3sapi.Shared {
	shared := k3sapi.Defaults()
	for key, standard := range shared {
		var values []string
		for _, value := range m[key] {
			if prefix, err := netip.ParsePrefix(value); err == nil {
				value = prefix.Masked().String()
			} else if address, err := netip.ParseAddr(value); err == nil {
				value = address.String()
			} else if standard == "false" {
				value = strconv.FormatBool(isTrue(value))
			}
			values = append(values, value)
		}
		shared[key] = cmp.Or(strings.Join(values, ","), standard)
	}
	shared[k3sapi.NoServiceLB] = strconv.FormatBool(slices.Contains(m["disable"], "servicelb"))
	return shared
}

// adopt returns the drop-in that gives k3s the taken values, on top of m.
func (m merged) adopt(taken k3sapi.Shared) []byte {
	var content []byte
	for _, key := range taken.Keys() {
		if key != k3sapi.NoServiceLB {
			content = fmt.Appendf(content, "%s: %q\n", key, taken[key])
			continue
		}
		disabled := slices.DeleteFunc(append([]string{}, m["disable"]...), func(name string) bool { return name == "servicelb" })
		if taken[key] == "true" {
			disabled = append(disabled, "servicelb")
		}
		list, _ := json.Marshal(disabled) // strings always encode
		content = fmt.Appendf(content, "disable: %s\n", list)
	}
	return content
}

// sharedWith returns the shared settings that k3s would have if started with c.
func (s *Steps) sharedWith(c config) (k3sapi.Shared, error) {
	ours, err := s.dropIns(c)
	if err != nil {
		return nil, err
	}
	m, err := s.merge(ours)
	return m.shared(), err
}

// agree returns what a start with c must take from the cluster. It fails if the
// operator's override, which comes last, would undo any of that.
func (s *Steps) agree(c config, cluster k3sapi.Shared) (k3sapi.Shared, error) {
	own, err := s.sharedWith(c)
	if err != nil {
		return nil, err
	}
	c.taken = cluster.Unlike(own)
	if own, err = s.sharedWith(c); err != nil {
		return nil, err
	}
	var differences []string
	for _, key := range cluster.Unlike(own).Keys() {
		differences = append(differences, fmt.Sprintf("%q is %.80s here and %.80s there", key, own[key], cluster[key]))
	}
	if len(differences) > 0 {
		return nil, obstacle{s.Terms.fill(settingDiffers).Errorf("a k3s setting differs from the cluster's, by this node's %s: %s", s.Terms.override(), strings.Join(differences, "; "))}
	}
	return c.taken, nil
}

func (s *Steps) keepTaken(taken k3sapi.Shared) error {
	if len(taken) == 0 {
		return files.Remove(s.FS, s.Layout.ClusterSettings)
	}
	content, _ := json.Marshal(taken) // strings always encode
	return files.Update(s.FS, s.Layout.ClusterSettings, content, 0o600)
}

// stillTaken returns what a member took when it joined. It lets go of a value once
// the founder has this node's own, as after an update of all their images.
func (s *Steps) stillTaken(ctx context.Context, c config) (k3sapi.Shared, error) {
	taken, err := input.ReadJSON[k3sapi.Shared](s.FS, s.Layout.ClusterSettings)
	if err != nil {
		s.tolerate("the settings taken from the cluster", files.IgnoreMissing(err))
		return nil, nil
	}
	own, err := s.sharedWith(c)
	if err != nil {
		return nil, err
	}
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, 3*time.Second)
	defer cancel()
	cluster, _ := s.ownCluster(c.join.JoinServer, c.join.Token).Shared(ctx) // a silent founder changes nothing
	maps.DeleteFunc(taken, func(key, _ string) bool { return cluster[key] == own[key] })
	s.tolerate("noting the settings taken from the cluster", s.keepTaken(taken))
	return taken, nil
}
