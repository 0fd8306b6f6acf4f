name: mcp-lockstep

on:
  pull_request:
  merge_group:
  push:
    branches: [main, master]

permissions: {}

env:
  # FILL IN: the mcp-lockstep that wrote this file came from a place that CI cannot reach. Name a
  # git URL (git+https://HOST/OWNER/mcp-lockstep@COMMIT), or commit its wheel and name that
  # (./vendor/NAME.whl). It is not on PyPI: never install it by name.
  MCP_LOCKSTEP_SOURCE: ""

concurrency:
  # A push is never cancelled: the next one is compared with it, and would not see its breaks.
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  plan:
    name: List the eras and versions of lockstep.yml
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read # to check out the code
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # the gate reads the contract of an earlier commit
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - name: Install mcp-lockstep
        working-directory: .
        run: |
          : "${MCP_LOCKSTEP_SOURCE:?fill it in, in this workflow}"
          uv tool install --python ">=3.10" "mcp-lockstep @ $MCP_LOCKSTEP_SOURCE"
      - id: list
        name: List them
        run: |
          matrix=$(mcp-lockstep gate --matrix --list)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  check:
    name: ${{ matrix.cell }} on ${{ matrix.os }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.os }}-latest
    timeout-minutes: 20
    permissions:
      contents: read # to check out the code
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # the gate reads the contract of an earlier commit
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: ${{ matrix.node }}
          package-manager-cache: false
      # Add the steps that build or install your server here.
      - name: Install mcp-lockstep
        working-directory: .
        run: |
          : "${MCP_LOCKSTEP_SOURCE:?fill it in, in this workflow}"
          uv tool install --python ">=3.10" "mcp-lockstep @ $MCP_LOCKSTEP_SOURCE"
      - name: Run the gate
        env:
          CELL: ${{ matrix.cell }}
        run: mcp-lockstep gate --cell "$CELL" --format github

  # Make this the required check of your branch: its name does not change with the matrix.
  gate:
    name: mcp-lockstep
    needs: [plan, check]
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - name: Fail unless every cell passed
        env:
          RESULT: ${{ needs.check.result }}
        run: test "$RESULT" = success
