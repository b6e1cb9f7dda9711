#!/usr/bin/env bash
# The run behind docs/performance.md, with one report for each step. Run it again to go on where it stopped.
#
#   benchmarks/run_all.sh OUT_DIR PEERS_PYTHON
#
# TEXT_PYTHON and PACKING_PYTHON name the environments of those two steps, which need other libraries.
# DEPTH_IMAGES and PROTEIN_FILES are the globs of the public data for the store's levels.
set -euo pipefail

out=$(realpath "${1:?usage: run_all.sh OUT_DIR PEERS_PYTHON}")
peers=(--peers-python "${2:?usage: run_all.sh OUT_DIR PEERS_PYTHON}")
cd "$(dirname "$0")/.."
mkdir -p "$out"
status=0

step() {
    local name=$1 began=$SECONDS
    shift
    [ ! -e "$out/$name.md" ] || return 0
    if "$@" >"$out/$name.partial" 2>"$out/$name.log"; then
        mv "$out/$name.partial" "$out/$name.md"
        echo "$name: $((SECONDS - began)) s"
    else
        echo "$name failed: see $out/$name.log"
        status=1
    fi
}

for job in csv-gzip embeddings click-log click-log-text small-table; do
    step $job python -m benchmarks $job --only ours
done
step tokens python -m benchmarks tokens --only ours,ours-store,litdata "${peers[@]}"
step graphs python -m benchmarks graphs --only ours,ours-store,pyg
step torch-workers python -m benchmarks torch-workers --only ours-2w-dataloader
step loaders python -m benchmarks proteins --measure loaders --scale 0.3 --rounds 3
step resume python -m benchmarks proteins --measure resume

for name in readme first-run heavy-map waiting bytes-read memory latency masked one-file token-files tar bounded \
    meeting plan shuffled-store scale pack-scale sample-scale science-scale virtual-ranks shapes; do
    step $name python -m benchmarks.features $name
done
for name in science sampling; do
    step $name python -m benchmarks.features $name --rounds 9
done
step balance python -m benchmarks.features balance --scale 0.1
step packing "${PACKING_PYTHON:-python}" -m benchmarks.features packing
step sorted-classes python -m benchmarks.sorted_classes --seeds 3 "${peers[@]}"
step sorted-large python -m benchmarks.sorted_classes --seeds 1 --scale 10 --no-copy --layouts gzip parquet --batching fixed
[ -z "${DEPTH_IMAGES:-}" ] || step depth-levels python -m benchmarks.store_levels image "$DEPTH_IMAGES"
[ -z "${PROTEIN_FILES:-}" ] || step protein-levels python -m benchmarks.store_levels csv "$PROTEIN_FILES"

step text "${TEXT_PYTHON:-python}" -m benchmarks text --only ours,ours-2w,polars,hf-streaming --rounds 3 "${peers[@]}"
for job in proteins smiles quoted numeric parquet jsonl csv-zstd pickles tokens-gzip; do
    step $job python -m benchmarks $job --rounds 3 "${peers[@]}" --json "$out/$job.json"
done
step growth python -m benchmarks.growth
step huge-source python -m benchmarks.huge_source
exit $status
