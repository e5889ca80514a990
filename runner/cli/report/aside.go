package report

import (
	"io"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// SetAside prints the entries of what a node has set aside.
func (screen Screen) SetAside(w io.Writer, entries []actions.ListedAside) error {
	p := &page{Screen: screen}
	if len(entries) == 0 {
		p.line(text("Nothing is set aside."))
	}
	for _, e := range entries {
		size := text("%d MiB", (e.Size+1<<20-1)>>20)
		switch {
		case e.Dropped:
			size = text("deleted for room").in(bad)
		case e.Damaged:
			size = text("%s, damaged", size.text).in(wary)
		}
		p.row(text("%s", e.Name).in(strong), text("%s", screen.date(e.Time)), size, text("%s", e.About))
	}
	return p.writeTo(w)
}

// Restore prints what bringing an entry back would do.
func (screen Screen) Restore(w io.Writer, e actions.Aside) error {
	p := &page{Screen: screen}
	p.line(text("%s holds %s.", e.Name, e.About))
	if e.Kind == actions.AsideBackup {
		p.line(text("k3s would restart, with every object as it was then. Pods run on unless the backup lacks them, and volumes keep their data."))
	} else {
		p.line(text("The node would reboot, and the entry would replace %s.", strings.Join(e.Paths, ", ")))
	}
	if e.Holds != actions.HoldsNoDatastore {
		p.line(text("All that has been written there since %s would be lost to the node.", screen.date(e.Time)).in(bad))
	}
	if e.Holds == actions.HoldsMember {
		p.line(text("If the cluster has lived on, this member takes its objects from the others again. If it was founded anew, restore every member."))
	}
	p.line(text("What is replaced is set aside in its turn. Add --yes to go ahead."))
	return p.writeTo(w)
}
