package service_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/service"
)

func TestTable_EveryCase(t *testing.T) { fsmtest.Exhaust(t, service.Machine()) }
