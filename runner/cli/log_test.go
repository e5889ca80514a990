//go:build linux

package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLossy_WritesTheLastLineBeforeAnExit(t *testing.T) {
	var got strings.Builder
	l := newLossy(&got)
	fmt.Fprintln(l, "last")
	l.flush(time.Minute)
	assert.Equal(t, "last\n", got.String())
}

func TestLossy_NeverWaitsForAStalledReader(t *testing.T) {
	reader, stalled := io.Pipe()
	defer reader.Close()
	l := newLossy(stalled)
	for n := range 2 * cap(l) {
		fmt.Fprintln(l, n)
	}
	l.flush(time.Millisecond)
	first := make([]byte, 8)
	n, _ := reader.Read(first)
	assert.Equal(t, "0\n", string(first[:n]), "it is the newest lines that are dropped")
}
