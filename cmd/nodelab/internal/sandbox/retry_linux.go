package sandbox

import (
	"context"
	"time"
)

// retry repeats try until it succeeds, for the kernel's own clean-up, which
// sends no event. After a minute, or when ctx ends, it returns the last error.
func retry(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}
