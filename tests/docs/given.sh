# shellcheck shell=bash
# What the reference pages take as given: the programs, and a server that we administer.
export PATH=$PWD/build/release/bin:$PWD/build/venv/bin:$PATH TENSORKEEP_TOKEN=tk_example
export HF_HUB_CACHE=$PWD/hub-cache URL=file://$PWD/resnet.pt
tensorkeep-server --data store --admin-token-sha256 "$(printf tk_example | sha256sum | cut -c1-64)" &
