version: "2"

linters:
  default: standard
  enable: [depguard, gocritic, misspell, revive, unconvert]
  settings:
    errcheck:
      # These add to a diagnostic and return it.
      exclude-functions:
        - (*github.com/opdock/opdock/host/internal/ir/diag.Diagnostic).Detailf
        - (*github.com/opdock/opdock/host/internal/ir/diag.Diagnostic).Tryf
    # The layers: plugins and host each import sdk, and nothing else crosses.
    depguard:
      rules:
        sdk:
          files: ["${base-path}/sdk/**"]
          deny:
            - { pkg: github.com/opdock/opdock/host, desc: the SDK is all that a plugin author gets }
            - { pkg: github.com/opdock/opdock/plugins, desc: the SDK holds no rules }
        host:
          files: ["${base-path}/host/**"]
          deny:
            - { pkg: github.com/opdock/opdock/plugins, desc: the host links no plugin }
        plugins:
          files: ["${base-path}/plugins/**"]
          deny:
            - { pkg: github.com/opdock/opdock/host, desc: a plugin sees only the SDK }
        rules:
          files: ["${base-path}/plugins/*/**"]
          deny:
            - { pkg: github.com/opdock/opdock/sdk/wire, desc: rules never see wire types }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
