package check

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
)

type query struct{ url, text string }

func (e *Evaluator) prometheus(ctx context.Context, c maintconfig.Prometheus) (Result, error) {
	if c.Expr == nil {
		return Result{}, errors.New("it needs both query and expr")
	}
	q := query{c.URL, c.Query}
	value, err := e.samples.get(q, func() (float64, error) { return q.sample(ctx) })
	if err != nil {
		return Result{}, fmt.Errorf("ask Prometheus: %w", err)
	}
	passed, err := c.Holds(value)
	return result(passed, "the value is %g", value), err
}

func (q query) sample(ctx context.Context) (float64, error) {
	client, err := api.NewClient(api.Config{Address: q.url})
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer, _, err := promv1.NewAPI(client).Query(ctx, q.text, time.Time{})
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return 0, failure.Err // without the URL, which may hold a secret
	} else if err != nil {
		return 0, err
	}
	vector, ok := answer.(model.Vector)
	switch {
	case !ok:
		return 0, errors.New("the result is not an instant vector")
	case len(vector) != 1:
		return 0, fmt.Errorf("the result has %d samples, want 1", len(vector))
	case vector[0].Histogram != nil:
		return 0, errors.New("the result is a histogram, want a number")
	}
	return float64(vector[0].Value), nil
}
