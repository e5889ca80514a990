package standin

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/k3s"
)

// Main returns at once unless this process was invoked as a stand-in. Then it
// runs that stand-in and exits.
func Main() {
	k3s.Main()
	programs := images.Programs()
	maps.Copy(programs, nodePrograms())
	name := filepath.Base(os.Args[0])
	program, ok := programs[name]
	if !ok {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := program(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}
