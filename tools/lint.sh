#!/usr/bin/env bash
# Run by ./dev, from the project's root and with build/venv/bin on the PATH.
set -euo pipefail

mapfile -t formatted < <(find client core examples proto server tests \
  -name '*.cc' -o -name '*.h' -o -name '*.proto')

if [[ ${1:-} == --fix ]]; then
  clang-format -i "${formatted[@]}"
  ruff check --quiet --fix-only
  ruff format --quiet
fi

clang-format --dry-run --Werror "${formatted[@]}"
ruff format --check
ruff check
mypy
shellcheck --external-sources dev .ci/run tools/*.sh deploy/*.sh deploy/debian/p* \
  deploy/debian/cli/p* tests/docs/*.sh
build/tools/bin/buf lint proto
python tools/check_includes.py
python tools/run_clang_tidy.py build/release
