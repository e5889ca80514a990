//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func playLabPart() {}

func labCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:                "up",
		Aliases:            []string{"exec", "cut", "boot", "cluster", "vault", "releases", "down"},
		Short:              "Boot a lab (Linux only)",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("the lab needs Linux; `nodelab simulate` runs anywhere")
		},
	}}
}
