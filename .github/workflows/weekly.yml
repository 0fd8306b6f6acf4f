# Finds what the world broke while the code stood still: adds the sessions tagged `weekly`.
name: Weekly

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions: {}

jobs:
  gate:
    name: Weekly
    # actionlint does not know the `$/` form that zizmor prefers.
    uses: ./.github/workflows/ci.yml # zizmor: ignore[self-repository]
    permissions:
      contents: read
    with:
      tier: weekly
    secrets: inherit # zizmor: ignore[secrets-inherit] ci.yml picks those that lockstep.yml names.
