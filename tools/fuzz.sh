#!/usr/bin/env bash
# usage: tools/fuzz.sh [SECONDS [TARGET...]]
#
# Runs each target of tests/fuzz under libFuzzer and the sanitizers: by default all of them, for 600
# seconds each and one on each core. What a target learns stays in build/fuzz/corpus for the next
# run. To replay a finding: build/fuzz/bin/fuzzer --target=TARGET FILE
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tools/install.sh

readonly WORK=build/fuzz

build_fuzzer() {
  install_build_packages
  # Debian's default, clang 14, lacks parts of C++20. llvm-19 names the frames of a report.
  install_debian_packages clang-19 libclang-rt-19-dev llvm-19
  if [[ ! -f $WORK/build.ninja ]]; then cmake --preset fuzz --log-level=WARNING; fi
  cmake --build $WORK --parallel "$(nproc)" --target fuzzer
  # The words that the parsers look for.
  grep -rhoE '"[[:alnum:]_.|/<>-]{2,60}"' client/formats core/manifest/state.h |
    grep -v '\.h"' | sort -u >$WORK/words
}

# Prints the target's line, and fails on a finding.
fuzz() {
  local seconds=$1 target=$2 status=0 outcome="no finding"
  local corpus=$WORK/corpus/$target log=$WORK/logs/$target.log
  mkdir -p "$corpus" $WORK/logs $WORK/findings
  ASAN_OPTIONS=quarantine_size_mb=32:malloc_context_size=2:${ASAN_OPTIONS:-} \
    UBSAN_OPTIONS=print_stacktrace=1 $WORK/bin/fuzzer "--target=$target" "--seeds=$corpus" \
    "-max_total_time=$seconds" -max_len=8192 -dict=$WORK/words -entropic_scale_per_exec_time=1 \
    -timeout=30 -rss_limit_mb=2048 -malloc_limit_mb=256 -print_final_stats=1 \
    "-artifact_prefix=$WORK/findings/$target-" "$corpus" >"$log" 2>&1 || status=1
  if ((status != 0)); then outcome="a finding: see $log"; fi
  awk -v target="$target" -v outcome="$outcome" '
    $3 == "cov:" { edges = $4 }
    $1 == "stat::number_of_executed_units:" { runs = $2 }
    END { printf "%-12s %10d runs %6d edges  %s\n", target, runs, edges, outcome }' "$log"
  return $status
}

seconds=${1:-600}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: ./dev fuzz [SECONDS [TARGET...]]" >&2
  exit 2
fi
build_fuzzer
mapfile -t known < <($WORK/bin/fuzzer)
targets=("${@:2}")
if ((${#targets[@]} == 0)); then targets=("${known[@]}"); fi
for target in "${targets[@]}"; do
  if [[ " ${known[*]} " != *" $target "* ]]; then
    echo "There is no target $target. There are: ${known[*]}" >&2
    exit 2
  fi
done

export WORK
export -f fuzz
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$(nproc)" bash -c 'fuzz "$@"' fuzz "$seconds" || exit 1
