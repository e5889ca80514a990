package main

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func invoke(root *cobra.Command, line string) (status int, output string) {
	var out strings.Builder
	root.SetArgs(append([]string{}, strings.Fields(line)...))
	root.SetOut(&out)
	root.SetErr(&out)
	status = cmdline.Run(root)
	return status, out.String()
}

func TestRun_WrongUsage(t *testing.T) {
	t.Setenv("NODELAB_DIR", t.TempDir())
	cases := map[string]string{"": "a command is needed", "frob": `unknown command "frob"`, "simulate --sweep --count 2": "[count sweep]"}
	if runtime.GOOS == "linux" {
		cases["up --nodes 0"] = "from 1 to 9"
		cases["up --profile moon"] = `--profile is "moon"`
		cases["up --frob"] = "unknown flag"
		cases["exec node1"] = "at least 2"
		cases["cut"] = "accepts 1 arg"
		cases["cluster"] = "a command is needed"
		cases["cluster create --type ha"] = "replicated or base"
	}
	for line, want := range cases {
		status, output := invoke(newRoot(), line)
		assert.Equal(t, 2, status, line)
		assert.Contains(t, output, want)
		assert.Contains(t, output, "Usage:")
	}
}

func TestRun_Outcomes(t *testing.T) {
	for _, c := range []struct {
		err    error
		status int
		output string
	}{
		{nil, 0, ""},
		{errors.New("broken"), 1, "nodelab: broken\n"},
		{cmdline.ExitError{Status: 2}, 2, ""},
	} {
		root := group("nodelab", "", &cobra.Command{Use: "do", RunE: func(*cobra.Command, []string) error { return c.err }})
		status, output := invoke(root, "do")
		assert.Equal(t, c.status, status)
		assert.Equal(t, c.output, output)
	}
}
