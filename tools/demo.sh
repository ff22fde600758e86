#!/usr/bin/env bash
# Puts a model through a private server: estimate, push, pull, compare, and both byte orders.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH=$root/build/release/bin:$PATH
work=$(mktemp -d "$root/build/demo.XXXXXX")
server=
trap 'if [[ $server ]]; then kill "$server"; wait; fi; rm -rf "$work"' EXIT

show() {
  printf '\n$ %s\n' "${*//"$work/"/}"
  "$@"
}

fail() {
  echo "demo: $1" >&2
  exit 1
}

model=${1:-$work/sample.safetensors}
if (($# == 0)); then sample-model "$model"; fi

touch "$work/log"
tensorkeep-server --data "$work/store" --listen 127.0.0.1:0 2>"$work/log" &
server=$!
until grep -q 'listening on' "$work/log"; do
  kill -0 "$server" 2>/dev/null || { server= && fail "the server did not start: $(cat "$work/log")"; }
  sleep 0.05
done
TENSORKEEP_SERVER=$(sed -n 's/.*listening on //p' "$work/log")
export TENSORKEEP_SERVER

show tensorkeep estimate "$model" demo/model
show tensorkeep push "$model" demo/model
show tensorkeep ls
show tensorkeep pull demo/model "$work/copy/" --byte-order source

# A set's files lie beside its main one, and a single file keeps its name.
original=$model
copy=$work/copy
if [[ ! -d $model ]]; then original=$(dirname "$model") copy+=/$(basename "$model"); fi
verdict="The copy is the original, byte for byte."
while IFS= read -r -d '' file; do
  if ! cmp -s "$work/copy/$file" "$original/$file"; then
    # A zip's deflated tensors come back unpacked.
    cmp -s -n 2 "$original/$file" <(echo PK) || fail "the copy of $file differs"
    verdict="The copy's bytes differ in $file; its tensors are the original's."
  fi
done < <(cd "$work/copy" && find . -type f -print0)
digest=$(tensorkeep --json show demo/model | jq -r .digest)
[[ $(tensorkeep --json push "$copy" demo/copy | jq -r .digest) == "$digest" ]] || fail "the copy differs"
echo "$verdict"

# The largest tensor whose numbers have a byte order.
read -r width tensor < <(tensorkeep --json show demo/model | jq -r '
  [.blobs[] | select(.logical_bytes > 0 and (.dtype | test("^(b?float|u?int)(16|32|64)$")))]
  | max_by(.logical_bytes) // empty | "\((.dtype[-2:] | tonumber) / 8) \(.name)"') || tensor=
if [[ $tensor ]]; then
  for order in little big; do
    printf '\n$ tensorkeep cat demo/model %s --byte-order %s\n' "$tensor" "$order"
    tensorkeep cat demo/model "$tensor" --byte-order "$order" >"$work/$order"
    od -An -N16 -tx1 "$work/$order"
  done
  # objcopy reverses the bytes of each number, as a check that owes nothing to Tensorkeep.
  objcopy -I binary -O binary --reverse-bytes="$width" "$work/big"
  cmp "$work/little" "$work/big" || fail "the two byte orders hold different values"
  echo "Both orders hold the same values."
fi

show tensorkeep verify
