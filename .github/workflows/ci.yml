# The matrix is Nox's own session list: a version in lockstep.yml, or a session tagged `pr` in
# noxfile_local.py, arrives here with no edit. In branch protection, require the job "All checks".
name: CI

on:
  pull_request:
  merge_group:
  push:
    branches: [main, master]
  workflow_call:
    inputs:
      tier:
        description: A tag whose sessions run beside those of a pull request
        type: string
        required: true
    secrets:
      OPENAI_API_KEY:
        description: The key for the agent scenarios, where their endpoint is OpenAI's
        required: false
      MCP_LOCKSTEP_MODEL_KEY:
        description: The key for any other endpoint
        required: false

permissions: {}

defaults:
  run:
    shell: bash # On Windows, that of Git.

concurrency:
  # A push is never cancelled: the next one is compared with it, and would not see its breaks.
  group: ci-${{ inputs.tier }}-${{ github.event.pull_request.number || format('{0}-{1}', github.ref, github.sha) }}
  cancel-in-progress: true

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: true
          cache-suffix: plan
          cache-dependency-glob: mcp_lockstep/toolchain/locks/gate.txt
      - name: List the sessions
        id: matrix
        env:
          TIER: ${{ inputs.tier }}
        run: |
          matrix="$(bash test.sh mcp-lockstep matrix --tag pr ${TIER:+--tag "$TIER"})"
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  cell:
    name: ${{ matrix.name }}
    needs: plan
    runs-on: ${{ matrix.os || 'ubuntu' }}-latest
    timeout-minutes: 30
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - name: Fetch the commit that a forced push replaced
        if: ${{ github.event.forced }}
        continue-on-error: true # The gate says so if it lacks that commit.
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.before }}
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # The contract is compared with the one that clients have, at an earlier commit.
          fetch-depth: 0
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          python-version: ${{ matrix.python }}
          # What gets published is built from nothing that another run could have written.
          enable-cache: ${{ matrix.session != 'package' }}
          cache-suffix: cell-${{ strategy.job-index }}
          cache-dependency-glob: |
            mcp_lockstep/toolchain/locks/*.txt
            */pyproject.toml
            */uv.lock
      # setup-node keys its cache by files alone. With one key, the first cell to end would save its own
      # cache for all, though it may have installed nothing.
      - name: Give this cell its own key for npm's cache
        env:
          SESSION: ${{ matrix.session }}
        run: mkdir -p .lockstep && echo "$SESSION" > .lockstep/npm-cache-key
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: ${{ matrix.node }}
          cache: ${{ matrix.session != 'package' && 'npm' || '' }}
          package-manager-cache: false
          cache-dependency-path: |
            **/package-lock.json
            .lockstep/npm-cache-key
      - name: Allow the user namespaces that the sandbox needs
        if: ${{ runner.os == 'Linux' }}
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the session
        env:
          MCP_LOCKSTEP_SANDBOX: ${{ runner.os == 'Linux' && 'required' || '' }}
          SESSION: ${{ matrix.session }}
          OPENAI_API_KEY: ${{ matrix.session == 'agent' && secrets.OPENAI_API_KEY || '' }}
          MCP_LOCKSTEP_MODEL_KEY: ${{ matrix.session == 'agent' && secrets.MCP_LOCKSTEP_MODEL_KEY || '' }}
        run: bash test.sh --verbose "$SESSION"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: reports-${{ strategy.job-index }}
          path: .lockstep/reports/
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
      - name: Keep the packages that passed
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ matrix.session == 'package' && hashFiles('dist/SHA256SUMS') }}
        with:
          name: dist
          path: dist/

  all:
    name: All checks
    # GitHub counts a skipped job as passed, so this one runs whatever became of the others.
    if: ${{ always() }}
    needs: [plan, cell]
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - name: Require that every cell passed
        env:
          PLAN: ${{ needs.plan.result }}
          CELLS: ${{ needs.cell.result }}
        run: |
          echo "plan: $PLAN, cells: $CELLS"
          [ "$PLAN" = success ] && [ "$CELLS" = success ]
