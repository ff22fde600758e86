# shellcheck shell=bash
# The checks that ./dev runs, as timed phases. The first failure ends the run.

# Prints the seed that picks the sampled fault cases, and at exit the time of each phase.
start_phases() {
  local commit
  commit=$(git rev-parse HEAD 2>/dev/null || echo 00000000)
  export TENSORKEEP_SEED=${TENSORKEEP_SEED:-$((16#${commit:0:7}))}
  echo "TENSORKEEP_SEED=$TENSORKEEP_SEED picks the fault cases; set it to replay them."
  PHASE_TIMES=()
  trap print_phase_times EXIT
}

print_phase_times() {
  if (($? != 0)); then
    echo "FAILED: ${CURRENT_PHASE:-the set-up}, with TENSORKEEP_SEED=$TENSORKEEP_SEED"
  fi
  printf '%s\n' "${PHASE_TIMES[@]}"
  printf '%5d s  in all\n' "$SECONDS"
}

# phase NAME COMMAND...
phase() {
  local start=$SECONDS
  CURRENT_PHASE=$1
  echo "== $CURRENT_PHASE"
  "${@:2}"
  PHASE_TIMES+=("$(printf '%5d s  %s' $((SECONDS - start)) "$CURRENT_PHASE")")
}

# Needs the compiler's commands and the generated headers, and compiles nothing of ours.
lint() {
  configure_package release "$PYTHON_HEADERS"
  build release tk_proto
  install_protobuf_tools
  PATH=$ROOT/build/venv/bin:$PATH tools/lint.sh "$@"
}

# run_ctest PRESET
run_ctest() {
  install_cluster_tools
  # Tests of PostgreSQL and S3 are listed only while those run, so an earlier list may lack them.
  find "build/$1/tests" -name '*_tests.cmake' -delete
  python3 tools/local_cluster.py run ctest --test-dir "build/$1" --parallel "$(nproc)" \
    --output-on-failure --stop-on-failure --no-tests=error --progress
}

run_pytest() {
  build/venv/bin/pytest --numprocesses "$(nproc)" --dist worksteal --exitfirst --durations 5 "$@"
}

# run_races STRIDE
run_races() {
  TENSORKEEP_STRIDE=$1 TSAN_OPTIONS="halt_on_error=1 suppressions=$ROOT/tests/faults/tsan.supp" \
    build/tsan/bin/faults-tests --gtest_brief=1 '--gtest_filter=Races.*'
}

# run_overload PRESET: gRPC's versions differ much in how they treat a crowd.
run_overload() {
  build "$1" programs tensorkeep-job tensorkeep-probe
  install_package
  TENSORKEEP_BUILD=$1 build/venv/bin/pytest --capture=no tests/faults/test_overload.py
}

# What the Python tests need, but for those that are marked `slow`.
prepare_python_tests() {
  build release all
  install_package
  install_operator_tools
  install_cluster_tools
  build s390x
}

prepare_slow_python_tests() {
  prepare_python_tests
  install_s390x_pytorch
  build_package s390x "$ROOT/build/s390x/pytorch/usr/include/python3.11" build/s390x/python
  install_deployment_tools
  build_debs release
  build_debs s390x
  build_wheel
  install_conda_grpcio
  install_llama
}

check_image() {
  build_debs release
  install_python_environment
  install_debian_packages buildah iproute2 mmdebstrap
  build/venv/bin/pytest --capture=no tests/packages/image_check.py
}

run_check() {
  phase lint lint
  run_suite release
  phase "Python package" install_package
  phase "quick Python tests" run_pytest -m quick
}

run_default_suites() {
  run_check
  phase "tools, and s390x programs" prepare_python_tests
  phase "other Python tests" run_pytest -m 'not quick and not slow'
  run_suite asan
}

run_suite() {
  case $1 in
    all)
      phase lint lint
      for each in release e2e asan tsan teeth fuzz s390x cluster conda; do run_suite "$each"; done
      ;;
    release | asan | s390x | conda)
      phase "$1 build" build "$1" all
      phase "$1 C++ tests" run_ctest "$1"
      if [[ $1 == conda ]]; then phase "conda overload" run_overload conda; fi
      ;;
    tsan)
      phase "tsan build" build tsan faults-tests
      phase "tsan races" run_races 29
      ;;
    teeth)
      phase "release build" build release faults-tests
      install_cluster_tools
      phase "the race tests without each protection" python3 tools/local_cluster.py run \
        python3 tools/check_teeth.py
      ;;
    e2e)
      phase "tools, s390x programs and packages" prepare_slow_python_tests
      phase "all Python tests" run_pytest
      ;;
    cluster)
      phase "tools, s390x programs and packages" prepare_slow_python_tests
      phase "tests/e2e over PostgreSQL and S3" run_pytest --cluster tests/e2e
      ;;
    fuzz) phase "each fuzz target, briefly" tools/fuzz.sh 10 ;;
    image) phase image check_image ;;
    *) refuse_usage ;;
  esac
}

soak() {
  case $1 in
    faults)
      install_debian_packages jq
      build release faults-tests
      build/release/bin/faults-tests --gtest_brief=1 --gtest_output=json:build/faults.json
      jq -r '.testsuites[] | "\([.testsuite[].cases // "0" | tonumber] | add)\t\(.name)"' build/faults.json
      ;;
    races)
      build tsan faults-tests
      run_races 1
      ;;
    kills)
      build release programs tensorkeep-job
      install_package
      TENSORKEEP_SOAK=1 build/venv/bin/pytest --capture=no tests/faults/test_kills.py
      ;;
    overload)
      TENSORKEEP_SOAK=1 run_overload release
      TENSORKEEP_SOAK=1 run_overload conda
      ;;
    *) refuse_usage ;;
  esac
}
