package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// jobPause follows a failure. It lets the controller show that, and other changes have their turn.
	jobPause = 15 * time.Minute
	// jobRest follows a success, so that work which is at once due again cannot keep the node busy.
	jobRest = 5 * time.Minute
	// jobTries is how often one step may fail or be interrupted.
	jobTries = 6
)

// errFinal marks a failure that trying again at once will not cure.
var errFinal = errors.New("failed")

// job follows work that a chore finds to be due, and that states then do. A new
// runner knows nothing of the last one's attempts, and so makes one without a pause.
type job struct {
	mu  sync.Mutex
	due bool
	// notBefore is an uptime.
	notBefore time.Duration
	// failure is the present step's last, and failures counts them.
	failure  error
	failures int
	// postponed says why the last attempt was given up, until the work is no longer due.
	postponed error
}

func (j *job) locked(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
}

func (j *job) observe(clock actions.Clock) (seen actions.Job) {
	j.locked(func() {
		seen = actions.Job{Due: j.due && clock.Uptime() >= j.notBefore, GivenUp: j.failures >= jobTries}
	})
	return seen
}

func (j *job) setDue(due bool) {
	j.locked(func() {
		if j.due = due; !due {
			j.postponed = nil
		}
	})
}

// step runs one step, and counts its failure.
func (j *job) step(ctx context.Context, work func(context.Context) error) (err error) {
	j.locked(func() {
		if j.failures >= jobTries {
			err = j.failure
		}
	})
	if err != nil {
		return err
	}
	if err = work(ctx); err != nil && ctx.Err() != nil { // an interruption says nothing of the work
		err = context.Cause(ctx)
	}
	j.locked(func() {
		switch j.failure = err; {
		case err == nil:
			j.failures = 0
		case errors.Is(err, errFinal), errors.Is(err, kube.ErrOverdue):
			j.failures = jobTries
		default:
			j.failures++
		}
	})
	return err
}

func (j *job) finish(clock actions.Clock, rest time.Duration) {
	j.locked(func() { j.due, j.postponed, j.notBefore = false, nil, clock.Uptime()+rest })
}

func (j *job) postpone(clock actions.Clock) {
	j.locked(func() {
		j.postponed = cmp.Or(j.failure, j.postponed, errors.New("it was cut short"))
		j.failure, j.failures, j.notBefore = nil, 0, clock.Uptime()+jobPause
	})
}

// loss returns the sentence for a node on which the job is postponed, if it is.
func (j *job) loss(what string) (sentences []string) {
	j.locked(func() {
		if j.postponed != nil {
			sentences = []string{fmt.Sprintf("%s, and there is another attempt after 15 min: %s.", what, strings.ReplaceAll(j.postponed.Error(), "\n", "; "))}
		}
	})
	return sentences
}

// Jobs gives [actions.Observation.Components] and [actions.Observation.TieBreaker].
func (s *Steps) Jobs() (components, tieBreaker actions.Job) {
	return s.update.observe(s.d.Clock), s.tie.observe(s.d.Clock)
}

// ForeseenJobs is [Steps.Jobs] as far as files tell, for a plan.
func (s *Steps) ForeseenJobs() (components, tieBreaker actions.Job) {
	updates, _ := s.updatesComponents() // without join parameters, a runner would wait too
	wish, _ := s.d.Wish()
	designated := wish.TieBreaker != "" && strings.EqualFold(wish.TieBreaker, s.d.Text(hostNameFile))
	return actions.Job{Due: updates && s.generationDue()}, actions.Job{Due: designated && !s.d.Has(tieBroken)}
}

// Hurry ends the pause before a job's next attempt.
func (s *Steps) Hurry() {
	for _, j := range []*job{&s.update, &s.tie, &s.rename, &s.putBack} {
		j.locked(func() { j.notBefore = 0 })
	}
}
