package ignition

import (
	"errors"
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// longestStatement is how many commands one statement may span.
const longestStatement = 1000

// parseCommands checks that the commands, one after the other, are bash. A
// loop or a here-document may span several, as in the provider, but a quote may
// not: two stray apostrophes would swallow all that is between them.
//
// It returns blocks that blank lines can separate, or the index of the command at fault.
func parseCommands(commands []string) (blocks []string, at int, err error) {
	parser := syntax.NewParser()
	first, block := 0, "" // where the unfinished statement began, and the unfinished block
	for i, command := range commands {
		if strings.ContainsRune(command, 0) {
			return nil, i, errors.New("a shell script cannot hold a NUL character")
		}
		last, statement := i == len(commands)-1, commands[first:i+1]
		_, err := parser.Parse(strings.NewReader(strings.Join(statement, "\n")+"\n"), "")
		mistake, located := errors.AsType[syntax.ParseError](err)
		if err != nil && !located {
			return nil, i, fmt.Errorf("is not valid bash: %w", err)
		}
		if err != nil && (last || len(statement) == longestStatement || strings.Contains(mistake.Text, "closing quote")) {
			return nil, first + commandAt(statement, int(mistake.Pos.Offset())), fmt.Errorf("is not valid bash: %s", mistake.Text)
		}
		block += command
		if !last && (strings.HasSuffix(command, `\`) || strings.Contains(mistake.Text, "here-document")) {
			block += "\n"
			continue
		}
		blocks, block = append(blocks, block), ""
		if err == nil {
			first = i + 1
		}
	}
	return blocks, 0, nil
}

// commandAt returns the index of the command at an offset into their lines.
func commandAt(commands []string, offset int) int {
	for i, command := range commands {
		if offset -= len(command) + 1; offset < 0 {
			return i
		}
	}
	return len(commands) - 1
}
