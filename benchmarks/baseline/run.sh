#!/usr/bin/env bash
# The plain serial script that people write without the gate: one era, a few tests, six Inspector calls.
# It runs in a generated repo, with uv and Node on the PATH.
set -euo pipefail

here="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

cp "$here/plain_test.py" python/
cp "$here/plain.test.mjs" typescript/
(cd python && uv sync --compile-bytecode && uv run pytest -o addopts= plain_test.py)
(cd typescript && npm ci && npm run build && node --test plain.test.mjs)

for server in "python/.venv/bin/python -m bookmarks" "node typescript/dist/main.js"; do
  printf '#!/bin/sh\nexec %s\n' "$server" >"$scratch/server"
  chmod +x "$scratch/server"
  rm -f "$scratch/bookmarks.json"
  inspect=(npx --yes @modelcontextprotocol/inspector@2.19.0 --cli -e "BOOKMARKS_FILE=$scratch/bookmarks.json" "$scratch/server")
  "${inspect[@]}" --method tools/list | grep save_bookmark
  "${inspect[@]}" --method tools/call --tool-name save_bookmark --tool-arg url=https://example.com title=Example | grep Saved
  "${inspect[@]}" --method tools/call --tool-name search_bookmarks --tool-arg query=example | grep example.com
done
