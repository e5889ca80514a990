package fsm

import (
	"errors"
	"fmt"
	"slices"
)

// CheckObserved returns an error for each fact that the table reads, and that the
// observation lacks or gives a value which the fact does not have.
func (t *Table) CheckObserved(facts Facts) error {
	var errs []error
	for _, fact := range t.facts {
		if value, observed := facts[fact.Name]; !observed {
			errs = append(errs, fmt.Errorf("nothing observes the fact %s", fact.Name))
		} else if !slices.Contains(fact.Values, value) {
			errs = append(errs, fmt.Errorf("the fact %s is observed as %q, which is none of %v", fact.Name, value, fact.Values))
		}
	}
	return errors.Join(errs...)
}
