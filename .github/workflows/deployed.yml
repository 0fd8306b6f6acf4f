# The read-only canary against a deployed server: after each deployment to production, by hand, or from
# another workflow.
#
# The token goes only to a URL that a maintainer chose: the input, else the repository's variable
# MCP_SMOKE_URL, else `smoke.url` in lockstep.yml. The URL in a deployment's event is never used, since any
# app that reports deployments can set it.
name: Deployed

on:
  deployment_status:
  workflow_dispatch:
    inputs:
      url:
        description: The MCP endpoint, if not the usual one. It receives the token.
        type: string
        required: false
  workflow_call:
    inputs:
      url:
        description: The MCP endpoint. It receives the token.
        type: string
        required: true
    secrets:
      MCP_SMOKE_TOKEN:
        description: A token that can only read, where the server needs one
        required: false

permissions: {}

# Only the same status is superseded: the `inactive` of the last deployment must not cancel this one's run.
concurrency:
  group: deployed-${{ inputs.url || github.event.deployment.environment }}-${{ github.event.deployment_status.state }}
  cancel-in-progress: true

jobs:
  smoke:
    name: Smoke
    # A deployment's event runs the deployed commit, so previews, which may come from a fork, are left out.
    if: >-
      inputs.url || github.event_name != 'deployment_status' ||
      (github.event.deployment_status.state == 'success' &&
      github.event.deployment.environment == (vars.MCP_SMOKE_ENVIRONMENT || 'production'))
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    env:
      MCP_LOCKSTEP_SANDBOX: required
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0 # For the previous release.
      # No cache: nothing that another job could have written runs beside the token.
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - name: Allow the user namespaces that the sandbox needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check the deployment
        env:
          MCP_SMOKE_URL: ${{ inputs.url || vars.MCP_SMOKE_URL }}
          MCP_SMOKE_TOKEN: ${{ secrets.MCP_SMOKE_TOKEN }}
        run: bash test.sh --verbose smoke
      - name: Check it for the clients of the previous release
        # After a release that breaks them on purpose, set this variable to that release's own tag.
        env:
          BASE: ${{ vars.MCP_SMOKE_BASE }}
          MCP_SMOKE_URL: ${{ inputs.url || vars.MCP_SMOKE_URL }}
          MCP_SMOKE_TOKEN: ${{ secrets.MCP_SMOKE_TOKEN }}
        run: |
          if base="${BASE:-$(git describe --tags --abbrev=0 --match 'v[0-9]*' --exclude '*-*' HEAD^)}"; then
            bash test.sh --verbose smoke -- --base "$base"
          else
            echo "::notice::No earlier release is tagged, so there are no earlier clients to check for."
          fi
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          # A caller may run this once for each of several URLs.
          name: smoke-${{ job.check_run_id }}
          path: .lockstep/reports/
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
