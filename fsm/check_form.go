package fsm

import "slices"

// form reports what is malformed.
func (c *checker) form() {
	if s, ok := c.Spec(c.initial); !ok || !s.Leaf {
		c.report(Malformed, c.initial, nil, "the initial state must be a declared leaf")
	}
	for _, s := range c.states {
		c.stateForm(s)
	}
	for _, r := range c.rules {
		c.ruleForm(r)
	}
	for i, chore := range c.chores {
		_, possible := chore.If.witness()
		switch {
		case chore.Doc == "" || chore.Action == "":
			c.report(Malformed, "", nil, "chore %q needs documentation and an action", chore.Name)
		case !possible:
			c.report(Malformed, "", nil, "the guard of chore %q can never hold", chore.Name)
		case slices.ContainsFunc(c.chores[:i], func(other ChoreSpec) bool { return other.Name == chore.Name }):
			c.report(Malformed, "", nil, "chore %q is declared twice", chore.Name)
		}
	}
	c.factForm()
}

func (c *checker) stateForm(s Spec) {
	malformed := func(detail string) { c.report(Malformed, s.Name, nil, "%s", detail) }
	if s.Name == "" || s.Name == Stored {
		malformed("the name is reserved")
	}
	if s.Doc == "" {
		malformed("it has no documentation")
	}
	if slices.Contains(s.In, s.Name) {
		malformed("it is its own ancestor")
	}
	if len(s.In) > 0 {
		if _, ok := c.Spec(s.In[0]); !ok {
			malformed("its parent " + string(s.In[0]) + " is not declared")
		}
	}
	if !s.Leaf && s.Action != "" {
		malformed("a parent cannot have an action")
	}
	if _, possible := s.Expects.witness(); !possible || len(s.Expects) > 0 && s.Action == "" {
		malformed("what it expects needs an action, and must be possible")
	}
	if s.Retry != (Backoff{}) && (s.Retry.First <= 0 || s.Retry.Max < s.Retry.First) {
		malformed("its retry must start above zero and not above its limit")
	}
	if s.Uninterruptible && len(c.rulesOn(s.Name, Changed)) > 0 {
		malformed("it is uninterruptible, yet a changed rule applies")
	}
}

func (c *checker) ruleForm(r Rule) {
	from, _ := c.Spec(r.From)
	to, declared := c.Spec(r.To)
	_, possible := r.If.witness()
	switch {
	case !slices.Contains(Triggers(), r.On):
		c.report(Malformed, r.From, nil, "%q has an unknown trigger", r)
	case r.To != Stored && (!declared || !to.Leaf):
		c.report(Malformed, r.From, nil, "%q must lead to a declared leaf", r)
	case !possible:
		c.report(Malformed, r.From, nil, "the guard of %q can never hold", r)
	case from.Leaf && !from.canSee(r.On):
		c.report(Malformed, r.From, nil, "%q waits for an action or deadline that the state lacks", r)
	case r.On == Changed && r.To == r.From:
		c.report(Malformed, r.From, nil, "%q would do nothing", r)
	}
}

func (c *checker) factForm() {
	declared := map[string][]string{}
	for _, f := range c.Facts() {
		declared[f.Name] = f.Values
	}
	for _, cond := range slices.Concat(c.guards()...) {
		values := declared[cond.Fact.Name]
		if !slices.Equal(values, cond.Fact.Values) {
			c.report(Malformed, "", nil, "fact %s is declared as both %v and %v", cond.Fact.Name, values, cond.Fact.Values)
		}
		for _, value := range cond.Allowed {
			if !slices.Contains(cond.Fact.Values, value) {
				c.report(Malformed, "", nil, "%q is not a value of fact %s", value, cond.Fact.Name)
			}
		}
	}
}
