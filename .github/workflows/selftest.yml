# mcp-lockstep's own tests. A generated repo does not get this file.
name: Self-test

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1"

permissions: {}

concurrency:
  group: selftest-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  selftest:
    name: Engine and template
    runs-on: ubuntu-latest
    timeout-minutes: 90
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
      - name: The tests that take too long for a pull request
        if: github.event_name == 'schedule'
        run: bash test.sh nox -s lengthy
        env:
          MCP_LOCKSTEP_SANDBOX: required
