# The whole matrix, and the sessions tagged `release`, on every version tag.
#
# Publishing is off until you set the repository's variable PUBLISH_TO_PYPI or PUBLISH_TO_NPM to `true`. Those jobs
# build nothing and check out nothing: they send the files that the `package` session installed and checked.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions: {}

concurrency:
  group: release-${{ github.ref }}

jobs:
  gate:
    name: Release
    # actionlint does not know the `$/` form that zizmor prefers.
    uses: ./.github/workflows/ci.yml # zizmor: ignore[self-repository]
    permissions:
      contents: read
    with:
      tier: release
    secrets: inherit # zizmor: ignore[secrets-inherit] ci.yml picks those that lockstep.yml names.
  # >>> python

  pypi:
    name: Publish to PyPI
    needs: gate
    if: ${{ github.ref_type == 'tag' && vars.PUBLISH_TO_PYPI == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    environment: pypi
    permissions:
      id-token: write # for trusted publishing, which needs no stored token
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: dist
      - name: Require the files that the gate checked
        run: cd dist && sha256sum --check --strict SHA256SUMS
      - uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: dist/pypi
  # <<< python
  # >>> typescript

  npm:
    name: Publish to npm
    needs: gate
    if: ${{ github.ref_type == 'tag' && vars.PUBLISH_TO_NPM == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    environment: npm
    permissions:
      id-token: write # for trusted publishing, which needs no stored token
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: dist
      - name: Require the files that the gate checked
        run: cd dist && sha256sum --check --strict SHA256SUMS
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: "24" # The npm of Node 22 is too old for trusted publishing.
          package-manager-cache: false
      - name: Publish
        # `latest` is what `npm install` takes, so neither a pre-release nor a fix of an older line may move it.
        run: |
          for file in ./dist/npm/*.tgz; do
            manifest="$(tar -xzOf "$file" package/package.json)"
            name="$(node -p 'JSON.parse(process.argv[1]).name' "$manifest")"
            version="$(node -p 'JSON.parse(process.argv[1]).version.split("+")[0]' "$manifest")"
            channel=next
            if [[ "$GITHUB_REF_NAME" =~ ^v[0-9.]+(\+.*)?$ && "$version" != *-* ]]; then
              if ! latest="$(npm view "$name" dist-tags.latest 2> view.log)"; then
                grep -q E404 view.log || { cat view.log; exit 1; }
              fi
              # With a tilde, `sort -V` puts a pre-release before its release.
              newest="$(printf '%s\n' "$(tr - '~' <<< "$latest")" "$version" | sort -V | tail -n 1)"
              if [ "$newest" = "$version" ]; then channel=latest; else channel="release-${version%.*}"; fi
            fi
            npm publish "$file" --access public --tag "$channel"
          done
  # <<< typescript
