package node

import (
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// redacted returns the log with the node's secrets removed from each message, text and error.
func (n *Node) redacted(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return redactor{core, n} }))
}

type redactor struct {
	zapcore.Core
	node *Node
}

func (r redactor) With(fields []zapcore.Field) zapcore.Core {
	return redactor{r.Core.With(r.clean(fields)), r.node}
}

func (r redactor) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if r.Enabled(entry.Level) {
		return checked.AddCore(entry, r)
	}
	return checked
}

func (r redactor) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	entry.Message = r.node.Redact(entry.Message)
	return r.Core.Write(entry, r.clean(fields))
}

func (r redactor) clean(fields []zapcore.Field) []zapcore.Field {
	fields = slices.Clone(fields)
	for i, field := range fields {
		if err, ok := field.Interface.(error); ok {
			fields[i] = zap.String(field.Key, r.node.Redact(err.Error()))
		} else if field.Type == zapcore.StringType {
			fields[i].String = r.node.Redact(field.String)
		}
	}
	return fields
}
