package maintconfig

import (
	"maps"
	"reflect"
	"strings"
	"text/template"
	tree "text/template/parse"
)

func (v value) template() *template.Template {
	t, err := template.New(v.name).Option("missingkey=zero").Parse(v.text())
	if err != nil {
		v.fault("%v", err)
	} else if t.Tree != nil {
		checker := fieldChecker{value: v, all: t, called: map[call]bool{}}
		checker.call(call{t.Name(), v.Fields})
	}
	return t
}

// fieldChecker follows types through a template, to find the fields that do not
// exist. To run the template would find only those of the branches taken.
type fieldChecker struct {
	value
	all    *template.Template
	called map[call]bool
}

type call struct {
	template string
	dot      reflect.Type
}

// scope holds the types of the variables, and under "." that of the dot. A nil type
// is known only when the template runs, and may have any field.
type scope map[string]reflect.Type

func (c fieldChecker) call(to call) {
	if t := c.all.Lookup(to.template); t == nil {
		c.fault("there is no template %q", to.template)
	} else if !c.called[to] {
		c.called[to] = true
		c.block(t.Root, scope{".": to.dot, "$": to.dot})
	}
}

func (c fieldChecker) block(list *tree.ListNode, s scope) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		switch n := node.(type) {
		case *tree.ActionNode:
			c.typeOf(n.Pipe, s)
		case *tree.TemplateNode:
			c.call(call{n.Name, c.typeOf(n.Pipe, s)})
		case *tree.IfNode:
			c.branch(n.BranchNode, s)
		case *tree.WithNode:
			c.branch(n.BranchNode, s)
		case *tree.RangeNode:
			c.branch(n.BranchNode, s)
		}
	}
}

func (c fieldChecker) branch(n tree.BranchNode, outer scope) {
	s := maps.Clone(outer)
	subject := c.typeOf(n.Pipe, s)
	c.block(n.ElseList, maps.Clone(s))
	switch n.NodeType {
	case tree.NodeWith:
		s["."] = subject
	case tree.NodeRange:
		s["."] = element(subject)
		for i, variable := range n.Pipe.Decl { // an index, if there are two, and the element
			if s[variable.Ident[0]] = nil; i == len(n.Pipe.Decl)-1 {
				s[variable.Ident[0]] = s["."]
			}
		}
	}
	c.block(n.List, s)
	for name := range outer {
		if s[name] == nil && name != "." {
			outer[name] = nil // it may have been assigned to
		}
	}
}

func (c fieldChecker) typeOf(node tree.Node, s scope) (t reflect.Type) {
	switch n := node.(type) {
	case *tree.DotNode:
		return s["."]
	case *tree.FieldNode:
		return c.follow(s["."], n.Ident, n)
	case *tree.VariableNode:
		return c.follow(s[n.Ident[0]], n.Ident[1:], n)
	case *tree.ChainNode:
		return c.follow(c.typeOf(n.Node, s), n.Field, n)
	case *tree.PipeNode:
		if n == nil {
			return nil
		}
		for _, command := range n.Cmds {
			t = c.command(command.Args, s)
		}
		for _, variable := range n.Decl {
			if s[variable.Ident[0]] = t; n.IsAssign {
				s[variable.Ident[0]] = nil
			}
		}
	}
	return t
}

func (c fieldChecker) command(words []tree.Node, s scope) reflect.Type {
	types := make([]reflect.Type, len(words))
	for i, word := range words {
		types[i] = c.typeOf(word, s)
	}
	if len(words) == 3 && words[0].String() == "index" {
		return element(types[1])
	}
	return types[0]
}

func (c fieldChecker) follow(t reflect.Type, names []string, where tree.Node) reflect.Type {
	for _, name := range names {
		if t == nil || t.Kind() == reflect.Interface {
			return nil
		}
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		next, ok := member(t, name)
		if !ok {
			c.fault("%s: there is no field %s in %s", where, name, describe(t))
		}
		t = next
	}
	return t
}

func member(t reflect.Type, name string) (reflect.Type, bool) {
	if method, ok := reflect.PointerTo(t).MethodByName(name); ok && method.Type.NumOut() > 0 {
		return method.Type.Out(0), true
	}
	switch t.Kind() {
	case reflect.Map:
		return t.Elem(), true
	case reflect.Struct:
		if field, ok := t.FieldByName(name); ok && field.IsExported() {
			return field.Type, true
		}
	}
	return nil, false
}

func element(t reflect.Type) reflect.Type {
	if t != nil && (t.Kind() == reflect.Slice || t.Kind() == reflect.Map) {
		return t.Elem()
	}
	return nil
}

func describe(t reflect.Type) string {
	if t.Kind() != reflect.Struct {
		return "a " + t.Kind().String()
	}
	var names []string
	for _, field := range reflect.VisibleFields(t) {
		if field.IsExported() && !field.Anonymous {
			names = append(names, field.Name)
		}
	}
	if len(names) == 0 {
		return "a " + t.Name()
	}
	return "{" + strings.Join(names, ", ") + "}"
}
