#!/usr/bin/env bash
# `bash new.sh FOLDER [COPIER OPTION...]` generates a repo and runs its gate, on a machine without Copier.
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "usage: bash new.sh FOLDER [--data NAME=VALUE]..." >&2
  exit 2
fi
case "$1" in
  /* | [A-Za-z]:[/\\]* | \\\\*) folder="$1" ;;
  *) folder="$PWD/$1" ;;
esac

bash "$(dirname "${BASH_SOURCE[0]}")/test.sh" nox -s new -- "${@:2}" "$folder"
exec bash "$folder/test.sh"
