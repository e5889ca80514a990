package lifecycle_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestTable_EveryCase(t *testing.T) { fsmtest.Exhaust(t, lifecycle.Machine()) }
