version: "2"
linters:
  default: standard
  enable: [copyloopvar, durationcheck, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    usestdlibvars:
      http-status-code: false
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: example_test\.go
        linters: [errcheck]
        source: ^\s*defer .*\.Unlock\(
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
