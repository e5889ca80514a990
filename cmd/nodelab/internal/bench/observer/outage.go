//go:build lab

package observer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/floor"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

// Kill kills all of k3s, and returns for how long the API is down.
func Kill(ctx context.Context) (time.Duration, error) {
	return outage(ctx, func(k3s process) error { return syscall.Kill(-k3s.group, syscall.SIGKILL) })
}

// Restart is [Kill] with an orderly stop.
func Restart(ctx context.Context) (time.Duration, error) {
	return outage(ctx, func(k3s process) error { return syscall.Kill(k3s.pid, syscall.SIGTERM) })
}

// Update is [Kill] with the controller's wish for the next release. It fails unless the node keeps that.
func Update(ctx context.Context) (time.Duration, error) {
	const next = "v1.34.3+k3s1"
	down, err := outage(ctx, func(process) error {
		return errors.Join(os.MkdirAll(path.Dir(actions.K3sVersionTopic), 0o755),
			os.WriteFile(actions.K3sVersionTopic, []byte(`{"K3sVersion": "`+next+`"}`), 0o644))
	})
	if err != nil {
		return 0, err
	}
	return down, errors.Join(noderunner(ctx, "wait", "--for", "running"), floor.Shell("k3s --version | grep -F "+next))
}

// outage disturbs a quiet node, and times the way from the last success of /readyz to the next.
func outage(ctx context.Context, disturb func(k3s process) error) (time.Duration, error) {
	api, apiErr := floor.Connect(ctx)
	k3s, k3sErr := find("k3s server")
	if err := errors.Join(apiErr, k3sErr, awaitQuiet(ctx)); err != nil {
		return 0, err
	}
	lastUp := time.Now()
	if err := disturb(k3s); err != nil {
		return 0, err
	}
	err := floor.Poll(ctx, func() error {
		if api.Ready(ctx) != nil {
			return nil
		}
		lastUp = time.Now()
		return errors.New("the API is still up")
	}, func() error { return api.Ready(ctx) })
	return time.Since(lastUp), err
}

// awaitQuiet waits for a second in which the processors have been mostly idle, so that a
// boot's pods have started under either driver.
func awaitQuiet(ctx context.Context) error {
	return floor.Poll(ctx, func() error {
		busy, idle, err := processorTime()
		kube.Pause(ctx, time.Second)
		busyNow, idleNow, errNow := processorTime()
		if 3*(busyNow-busy) > idleNow-idle {
			return errors.New("the machine is busy")
		}
		return errors.Join(err, errNow)
	})
}

// processorTime returns the whole machine's, in ticks.
func processorTime() (busy, idle int64, err error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, 0, err
	}
	var user, nice, system int64
	_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d", &user, &nice, &system, &idle)
	return user + nice + system, idle, err
}
