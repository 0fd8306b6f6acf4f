# The matrix is Nox's own session list: a version in lockstep.yml, or a session tagged `pr` in
# noxfile_local.py, arrives here with no edit. So does the secret or variable for each ${NAME} in lockstep.yml.
# In branch protection, require the job "All checks".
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
          cache-dependency-glob: |
            mcp_lockstep/pin.json
            lockstep.yml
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
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    # actionlint does not know the `$/` form that zizmor prefers.
    uses: ./.github/workflows/cell.yml # zizmor: ignore[self-repository]
    with:
      session: ${{ matrix.session }}
      python: ${{ matrix.python }}
      node: ${{ matrix.node }}
      os: ${{ matrix.os || 'ubuntu' }}
      index: ${{ format('{0}', strategy.job-index) }}
      variables: ${{ matrix.variables }}
      secrets: ${{ matrix.secrets || '[]' }}
    # GitHub looks these up before it starts the job, so no runner gets the other secrets.
    secrets:
      VALUE_0: ${{ secrets[fromJSON(matrix.secrets || '[]')[0]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_1: ${{ secrets[fromJSON(matrix.secrets || '[]')[1]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_2: ${{ secrets[fromJSON(matrix.secrets || '[]')[2]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_3: ${{ secrets[fromJSON(matrix.secrets || '[]')[3]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_4: ${{ secrets[fromJSON(matrix.secrets || '[]')[4]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_5: ${{ secrets[fromJSON(matrix.secrets || '[]')[5]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_6: ${{ secrets[fromJSON(matrix.secrets || '[]')[6]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_7: ${{ secrets[fromJSON(matrix.secrets || '[]')[7]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_8: ${{ secrets[fromJSON(matrix.secrets || '[]')[8]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_9: ${{ secrets[fromJSON(matrix.secrets || '[]')[9]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_10: ${{ secrets[fromJSON(matrix.secrets || '[]')[10]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_11: ${{ secrets[fromJSON(matrix.secrets || '[]')[11]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_12: ${{ secrets[fromJSON(matrix.secrets || '[]')[12]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_13: ${{ secrets[fromJSON(matrix.secrets || '[]')[13]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_14: ${{ secrets[fromJSON(matrix.secrets || '[]')[14]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_15: ${{ secrets[fromJSON(matrix.secrets || '[]')[15]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_16: ${{ secrets[fromJSON(matrix.secrets || '[]')[16]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_17: ${{ secrets[fromJSON(matrix.secrets || '[]')[17]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_18: ${{ secrets[fromJSON(matrix.secrets || '[]')[18]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]
      VALUE_19: ${{ secrets[fromJSON(matrix.secrets || '[]')[19]] }} # zizmor: ignore[obfuscation,overprovisioned-secrets]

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
