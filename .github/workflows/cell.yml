# One job of ci.yml's matrix. It is a workflow of its own so that its runner gets only the secrets that are handed to it.
# `copier update` replaces this file: put set-up steps of your own in .github/actions/lockstep-setup/action.yml.
name: Cell

on:
  workflow_call:
    inputs:
      session: {type: string, required: true, description: The Nox session}
      python: {type: string, required: true, description: The version of Python}
      node: {type: string, required: true, description: The version of Node}
      os: {type: string, required: true, description: The runner's system}
      index: {type: string, required: true, description: The job's place in the matrix}
      variables: {type: string, required: true, description: The names to set}
      secrets: {type: string, required: true, description: A JSON list of the names under which GitHub stores them}
    secrets:
      VALUE_0: {required: false}
      VALUE_1: {required: false}
      VALUE_2: {required: false}
      VALUE_3: {required: false}
      VALUE_4: {required: false}
      VALUE_5: {required: false}
      VALUE_6: {required: false}
      VALUE_7: {required: false}
      VALUE_8: {required: false}
      VALUE_9: {required: false}
      VALUE_10: {required: false}
      VALUE_11: {required: false}
      VALUE_12: {required: false}
      VALUE_13: {required: false}
      VALUE_14: {required: false}
      VALUE_15: {required: false}
      VALUE_16: {required: false}
      VALUE_17: {required: false}
      VALUE_18: {required: false}
      VALUE_19: {required: false}

permissions: {}

defaults:
  run:
    shell: bash # On Windows, that of Git.

jobs:
  cell:
    name: Run
    runs-on: ${{ inputs.os }}-latest
    timeout-minutes: 30
    permissions:
      contents: read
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
          python-version: ${{ inputs.python }}
          # What gets published is built from nothing that another run could have written.
          enable-cache: ${{ inputs.session != 'package' }}
          cache-suffix: cell-${{ inputs.index }}
          cache-dependency-glob: |
            mcp_lockstep/pin.json
            lockstep.yml
            */pyproject.toml
            */uv.lock
      # setup-node keys its cache by files alone. With one key, the first cell to end would save its own
      # cache for all, though it may have installed nothing.
      - name: Give this cell its own key for npm's cache
        env:
          SESSION: ${{ inputs.session }}
        run: mkdir -p .lockstep && echo "$SESSION" > .lockstep/npm-cache-key
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: ${{ inputs.node }}
          cache: ${{ inputs.session != 'package' && 'npm' || '' }}
          package-manager-cache: false
          cache-dependency-path: |
            **/package-lock.json
            .lockstep/npm-cache-key
      - name: Allow the user namespaces that the sandbox needs
        if: ${{ runner.os == 'Linux' }}
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Set the variables that lockstep.yml names
        if: ${{ inputs.variables }}
        env:
          NAMES: ${{ inputs.variables }}
          VALUE_0: ${{ secrets.VALUE_0 || vars[fromJSON(inputs.secrets)[0]] }} # zizmor: ignore[obfuscation]
          VALUE_1: ${{ secrets.VALUE_1 || vars[fromJSON(inputs.secrets)[1]] }} # zizmor: ignore[obfuscation]
          VALUE_2: ${{ secrets.VALUE_2 || vars[fromJSON(inputs.secrets)[2]] }} # zizmor: ignore[obfuscation]
          VALUE_3: ${{ secrets.VALUE_3 || vars[fromJSON(inputs.secrets)[3]] }} # zizmor: ignore[obfuscation]
          VALUE_4: ${{ secrets.VALUE_4 || vars[fromJSON(inputs.secrets)[4]] }} # zizmor: ignore[obfuscation]
          VALUE_5: ${{ secrets.VALUE_5 || vars[fromJSON(inputs.secrets)[5]] }} # zizmor: ignore[obfuscation]
          VALUE_6: ${{ secrets.VALUE_6 || vars[fromJSON(inputs.secrets)[6]] }} # zizmor: ignore[obfuscation]
          VALUE_7: ${{ secrets.VALUE_7 || vars[fromJSON(inputs.secrets)[7]] }} # zizmor: ignore[obfuscation]
          VALUE_8: ${{ secrets.VALUE_8 || vars[fromJSON(inputs.secrets)[8]] }} # zizmor: ignore[obfuscation]
          VALUE_9: ${{ secrets.VALUE_9 || vars[fromJSON(inputs.secrets)[9]] }} # zizmor: ignore[obfuscation]
          VALUE_10: ${{ secrets.VALUE_10 || vars[fromJSON(inputs.secrets)[10]] }} # zizmor: ignore[obfuscation]
          VALUE_11: ${{ secrets.VALUE_11 || vars[fromJSON(inputs.secrets)[11]] }} # zizmor: ignore[obfuscation]
          VALUE_12: ${{ secrets.VALUE_12 || vars[fromJSON(inputs.secrets)[12]] }} # zizmor: ignore[obfuscation]
          VALUE_13: ${{ secrets.VALUE_13 || vars[fromJSON(inputs.secrets)[13]] }} # zizmor: ignore[obfuscation]
          VALUE_14: ${{ secrets.VALUE_14 || vars[fromJSON(inputs.secrets)[14]] }} # zizmor: ignore[obfuscation]
          VALUE_15: ${{ secrets.VALUE_15 || vars[fromJSON(inputs.secrets)[15]] }} # zizmor: ignore[obfuscation]
          VALUE_16: ${{ secrets.VALUE_16 || vars[fromJSON(inputs.secrets)[16]] }} # zizmor: ignore[obfuscation]
          VALUE_17: ${{ secrets.VALUE_17 || vars[fromJSON(inputs.secrets)[17]] }} # zizmor: ignore[obfuscation]
          VALUE_18: ${{ secrets.VALUE_18 || vars[fromJSON(inputs.secrets)[18]] }} # zizmor: ignore[obfuscation]
          VALUE_19: ${{ secrets.VALUE_19 || vars[fromJSON(inputs.secrets)[19]] }} # zizmor: ignore[obfuscation]
        run: |
          slot=0
          end="end-$RANDOM$RANDOM$RANDOM"
          for name in $NAMES; do
            value="VALUE_$slot"
            if [ -n "${!value}" ]; then printf '%s<<%s\n%s\n%s\n' "$name" "$end" "${!value}" "$end" >> "$GITHUB_ENV"; fi
            slot=$((slot + 1))
          done
      - name: Your own set-up steps
        if: ${{ hashFiles('.github/actions/lockstep-setup/action.y*ml') }}
        uses: ./.github/actions/lockstep-setup # zizmor: ignore[self-repository]
      - name: Run the session
        env:
          MCP_LOCKSTEP_SANDBOX: ${{ runner.os == 'Linux' && 'required' || '' }}
          SESSION: ${{ inputs.session }}
        run: bash test.sh --verbose "$SESSION"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: reports-${{ inputs.index }}
          path: .lockstep/reports/
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
      - name: Keep the packages that passed
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ inputs.session == 'package' && hashFiles('dist/SHA256SUMS') }}
        with:
          name: dist
          path: dist/
