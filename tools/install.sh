# shellcheck shell=bash
# What ./dev installs: Debian packages, an s390x sysroot and a Python environment.

# Needed for both architectures.
LIBRARY_PACKAGES=(
  libabsl-dev libc-ares-dev libgmock-dev libgrpc++-dev libgrpc-dev libgtest-dev libprotobuf-dev
  libre2-dev libspdlog-dev libsqlite3-dev libssl-dev libxxhash-dev libzstd-dev zlib1g-dev
  libcli11-dev libbrotli-dev libcpp-httplib-dev prometheus-cpp-dev libdeflate-dev
  libtomlplusplus-dev nlohmann-json3-dev libpq-dev libcurl4-openssl-dev libpugixml-dev
)

install_debian_packages() {
  local package missing=() as_root=()
  for package; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  if ((${#missing[@]} == 0)); then return; fi
  if ((EUID != 0)); then as_root=(sudo); fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() {
  install_debian_packages g++ cmake ninja-build ccache mold pkg-config protobuf-compiler \
    "${LIBRARY_PACKAGES[@]}"
}

# unpack_s390x FOLDER PACKAGE...: unpacks Debian's s390x packages. apt works in a private state
# folder, so the system's own package database learns nothing of the second architecture.
unpack_s390x() {
  local sysroot=$1 state=$1.apt packages=("${@:2}")
  if [[ $(cat "$sysroot/.packages" 2>/dev/null) == "${packages[*]}" ]]; then return; fi

  echo "Unpacking s390x packages into $sysroot"
  rm -rf "$sysroot" "$state"
  mkdir -p "$sysroot" "$state/lists/partial" "$state/cache/archives/partial" "$state/control"
  touch "$state/status"
  local apt=(apt-get -qq -oAPT::Architecture=s390x -oAPT::Architectures=s390x
    "-oDir::State::Lists=$state/lists" "-oDir::State::status=$state/status"
    "-oDir::Cache=$state/cache" -oDebug::NoLocking=true "-oAPT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends "${packages[@]}"

  local file
  for file in "$state"/cache/archives/*.deb; do
    dpkg -x "$file" "$sysroot"
    dpkg -e "$file" "$state/control/${file##*/}"
  done
  # From these, dpkg-shlibdeps learns which package, of which version, has each library.
  mkdir "$sysroot/DEBIAN"
  for file in shlibs symbols; do cat "$state"/control/*/"$file" >"$sysroot/DEBIAN/$file"; done
  find "$sysroot" -type l -lname '/*' | while read -r file; do
    ln -sfnr "$sysroot$(readlink "$file")" "$file"
  done
  rm -rf "$state"
  echo "${packages[*]}" >"$sysroot/.packages"
}

install_s390x_sysroot() {
  install_debian_packages g++-s390x-linux-gnu qemu-user
  unpack_s390x "$ROOT/build/s390x/sysroot" libc6-dev libstdc++-12-dev libgcc-s1 \
    "${LIBRARY_PACKAGES[@]}"
}

install_s390x_pytorch() {
  unpack_s390x "$ROOT/build/s390x/pytorch" python3-torch python3-numpy libpython3-dev
}

install_packaging_tools() {
  install_debian_packages binutils dpkg-dev file python3
}

# has_packages FOLDER PACKAGE...: whether the folder was made from exactly this list.
has_packages() {
  [[ $(cat "$1/.packages" 2>/dev/null) == "${*:2}" ]]
}

# create_conda_environment FOLDER PACKAGE...
create_conda_environment() {
  local prefix=$1 packages=("${@:2}")
  if has_packages "$prefix" "${packages[@]}"; then return; fi
  echo "Creating $prefix"
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "${packages[@]}"
  else
    install_debian_packages ca-certificates python3-venv
    /usr/bin/python3 -m venv "$ROOT/build/rattler"
    "$ROOT/build/rattler/bin/pip" install --quiet 'py-rattler==0.28.*'
    "$ROOT/build/rattler/bin/python" "$ROOT/tools/create_conda_environment.py" "$prefix" \
      "${packages[@]}"
  fi
  echo "${packages[*]}" >"$prefix/.packages"
}

# build/conda/prefix: conda-forge's gRPC and protobuf, and a compiler and libraries that suit them.
install_conda_libraries() {
  local prefix=$ROOT/build/conda/prefix
  # A newer sysroot would demand x86-64-v2. CLI11 2.5 wraps the help, which tools/manuals parses.
  local packages=(
    gxx_linux-64 sysroot_linux-64=2.28 'patchelf>=0.18' pkgconf 'libgrpc>=1.83' 'openssl>=3.6'
    cli11=2.3 cpp-httplib fmt gtest libabseil libcurl libdeflate libpq libprotobuf libsqlite
    nlohmann_json prometheus-cpp pugixml 'spdlog>=1.15' tomlplusplus xxhash zlib zstd
  )
  # New headers keep their packages' dates, so Ninja would not notice them.
  if ! has_packages "$prefix" "${packages[@]}"; then rm -rf "$ROOT/build/conda"; fi
  create_conda_environment "$prefix" "${packages[@]}"
  cp tools/cpp-httplib.pc "$prefix/lib/pkgconfig"
}

# build/conda-grpcio: a Python whose grpcio loads conda-forge's shared gRPC, for the wheel's tests.
install_conda_grpcio() {
  create_conda_environment "$ROOT/build/conda-grpcio" python=3.12 grpcio numpy onnx pytorch-cpu
}

# build/deploy-tools: what checks the packages and the files in deploy/.
install_deployment_tools() {
  install_packaging_tools
  install_debian_packages fish lintian man-db systemd zsh
  create_conda_environment "$ROOT/build/deploy-tools" docker-compose kubernetes-helm
}

# unpack_debian_packages FOLDER PACKAGE...: to install these would start their services.
unpack_debian_packages() {
  local folder=$1 package
  for package in "${@:2}"; do
    if compgen -G "$folder/${package}_*.deb" >/dev/null; then continue; fi
    (cd "$folder" && apt-get download -qq "-oAPT::Sandbox::User=$(id -un)" "$package")
    dpkg -x "$folder/${package}"_*.deb "$folder"
  done
}

# build/cluster-tools: PostgreSQL, PgBouncer and two S3 stores.
install_cluster_tools() {
  install_debian_packages curl iproute2 libc-ares2 libevent-2.1-7 libfaketime libicu72 \
    libldap-2.5-0 libpq5 libreadline8 libxml2 mount python3 tzdata
  create_conda_environment "$ROOT/build/cluster-tools" minio-client minio-server seaweedfs
  unpack_debian_packages "$ROOT/build/cluster-tools" pgbouncer postgresql-15 postgresql-client-15
}

install_protobuf_tools() {
  create_conda_environment "$ROOT/build/tools" buf grpcurl
}

# build/tools: the programs of others that the tests run against ours.
install_operator_tools() {
  install_debian_packages chromium chromium-driver fonts-dejavu-core iproute2
  install_protobuf_tools
  unpack_debian_packages "$ROOT/build/tools" prometheus
}

# build/llama: llama.cpp, which the tests point at the gateway.
install_llama() {
  create_conda_environment "$ROOT/build/llama" 'llama.cpp=*=cpu*'
}

# build/venv: PyTorch without CUDA and a current clang-tidy come from conda-forge, the rest from PyPI.
install_python_environment() {
  install_debian_packages ca-certificates git jq openssl time
  local venv=$ROOT/build/venv wanted
  wanted=$(cat tools/conda-packages.txt tools/requirements.txt)
  if [[ $(cat "$venv/.packages" 2>/dev/null) == "$wanted" ]]; then return; fi
  if ! command -v micromamba >/dev/null; then
    echo "This command needs micromamba on the PATH: https://mamba.readthedocs.io" >&2
    exit 1
  fi

  echo "Creating $venv"
  rm -rf "$venv"
  micromamba create --quiet --yes --prefix "$venv" --override-channels --channel conda-forge \
    --file tools/conda-packages.txt
  "$venv/bin/pip" install --quiet --root-user-action=ignore --requirement tools/requirements.txt
  echo "$wanted" >"$venv/.packages"
}

# What the benchmark compares with.
install_peers() {
  install_cluster_tools
  unpack_debian_packages "$ROOT/build/tools" nginx
  local pip=("$ROOT/build/venv/bin/pip" install --quiet --root-user-action=ignore)
  "${pip[@]}" orbax-checkpoint pyarrow 's3torchconnector[dcp]' tensorstore
  # Its dependencies are there already, and PyPI's PyTorch would bring CUDA.
  "${pip[@]}" --no-deps zipnn
}
