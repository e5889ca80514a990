version: "2"
run:
  build-tags: [lab, soak, browser, mutants]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gochecknoglobals
    - gochecknoinits
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: ^docs/examples/, linters: [gochecknoglobals]} # a profile is a value, and Go has no constant of it
      - {path: (^docs/examples/|/addons/rig_test.go), text: context-as-argument} # an action takes what it runs on first, as a method does
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
