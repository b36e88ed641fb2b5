version: "2"
linters:
  default: standard
  enable: [copyloopvar, durationcheck, errorlint, gocognit, gocritic, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    gocognit:
      min-complexity: 15
    nolintlint:
      require-explanation: true
      require-specific: true
    usestdlibvars:
      http-status-code: false
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go|^bench/|^internal/redistest/ # these get 18
        linters: [gocognit]
        text: cognitive complexity 1[6-8] of
      - path: example_test\.go
        linters: [errcheck]
        source: ^\s*defer .*\.Unlock\(
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
