# mcp-lockstep's own tests. A generated repo does not get this file.
name: Self-test

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: selftest-${{ github.ref }}
  cancel-in-progress: true

jobs:
  selftest:
    name: Engine and template
    runs-on: ubuntu-latest
    timeout-minutes: 40
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # The update tests generate repos from the first release's commit.
          fetch-depth: 0
      - name: Allow the user namespaces that the sandbox needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run
        env:
          MCP_LOCKSTEP_SANDBOX: required
