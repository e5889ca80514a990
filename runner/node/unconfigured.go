package node

import (
	"regexp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// BadConfig says that a node's configuration file cannot be used, so that nothing
// is known of what its owner allows. The node then runs what it has installed,
// and does nothing else. [Unconfigured] says what that comes to.
type BadConfig struct {
	File string
	// Err has a line for each mistake, such as "FILE:3: unknown key".
	Err error
}

// awaited completes "waiting for".
func (b *BadConfig) awaited() error {
	return configInvalid.Errorf("a usable configuration: %s", strings.ReplaceAll(b.Err.Error(), "\n", "; "))
}

func (b *BadConfig) problems() (problems []actions.Problem) {
	if b == nil {
		return nil
	}
	place := regexp.MustCompile(`^` + regexp.QuoteMeta(b.File) + `:(\d+):`)
	for mistake := range strings.SplitSeq(b.Err.Error(), "\n") {
		problems = append(problems, actions.Problem{Path: b.File, Message: "not in force: " + place.ReplaceAllString(mistake, "line $1:"), Remedy: configInvalid})
	}
	return problems
}

// filled returns the options with their defaults. Unknown settings ask for nothing optional.
func (o Options) filled(defaults actions.Settings) Options {
	if o.BadConfig != nil {
		defaults.Unknown, defaults.AddOns = true, actions.AddOns{}
	}
	if o.BadConfig != nil || o.Settings == nil {
		o.Settings = &defaults
	}
	o.Log = o.logger()
	return o
}
