"""The public names and signatures are kept for good. Add to these tables; a change to a line breaks users."""

import ast
import dataclasses
import inspect
import re

import pytest
from torch.utils.data import IterDataPipe

import datapipes as dp
from datapipes.batching.stats import Bucket, BucketStats
from datapipes.cli.main import _parser
from datapipes.formats.built_in import BUILT_IN, TABLES
from datapipes.loader import sink
from datapipes.loader.stats import LoaderStats, StageStats
from datapipes.pipes import chain
from datapipes.pipes.distribute_even import DistributeEven
from datapipes.store.report import ColumnReport, StoreReport
from tests.support import ROOT, syntax_tree

REMOTE = "storage_options=None, cache_dir=None, cache_bytes=10737418240"
EXPORTS = {
    "Chunk": "(columns)",
    "Loader": "(pipe, num_workers=0, *, device=None, pin_memory=False, multiprocessing_context=None)",
    "ReadingService": "(num_workers=0, state=None, *, device=None, pin_memory=False, multiprocessing_context=None)",
    "TrainerMixin": "(*args, **kwargs)",
    "collate_causal_lm": "(column, *, labels=None)",
    "mask_tokens": "(column, *, mask, random_ids, rate=0.15, keep=(), labels='labels')",
    "random_crop": "(columns, length)",
    "collate_flat": "(*, last_axis=())",
    "collate_graphs": "(nodes='x', index=None, pyg=False)",
    "ragged": "(values, offsets, *, axis=0)",
    "encode_chars": "(column, alphabet, *, into=None, dtype='int32', bos=None, eos=None, unknown=None)",
    "encode_categories": "(column, categories, *, into=None)",
    "from_dataset": "(dataset, columns=None, *, version=None)",
    "from_table": "(data)",
    "mix": "(pipes, weights=None, *, epoch_rows=None)",
    "open_store": f"(path, columns=None, *, origin=False, {REMOTE})",
    "register_parser": "(name, suffixes=(), *, split=None)",
    "shard_files": f"(paths, *, {REMOTE}, index=None)",
    "stack_columns": "(columns, *, into, dtype='float32')",
    "write_store": "(pipe, path, *, level=None, rows_per_shard=None, shuffle=None, "
    "overwrite=False, append=False, storage_options=None)",
    "write_results": "(pipe, fn, path, *, num_workers=0, device=None, check_code=True, storage_options=None)",
    "zip_lines": f"(*, encoding='utf-8', on_error='raise', origin=False, {REMOTE}, **sides)",
}
PARSER_OPTIONS = {
    "arrow": "types=None, partitions=None, ",
    "csv": """types=None, delimiter=None, quote='auto', escape=None, names=None, """
    "skip_rows=0, decimal=None, encoding='utf-8', partitions=None, ",
    "fasta": "length=None, stride=None, encoding='utf-8', ",
    "hdf5": "rows=None, features=None, encoding='utf-8', ",
    "json": "types=None, encoding='utf-8', partitions=None, ",
    "image": "mode=None, frames=None, decode=True, label=False, classes=None, ",
    "jsonl": "types=None, encoding='utf-8', partitions=None, ",
    "numpy": "dtype=None, shape=None, ",
    "parquet": "types=None, partitions=None, ",
    "pickle": "trust=False, each='auto', unpack=False, ",
    "tar": "key_ends=None, repeated_keys=None, folders=None, ",
    "text": "encoding='utf-8', lone_cr=None, ",
    "torch": "trust=False, each='auto', ",
}
STAGES = {
    "shard_files": f"(*, {REMOTE}, index=None)",
    "batched_parse": "(columns=None, *, on_error='raise', origin=False, **options)",
    **{
        f"batched_parse_{name}": f"(columns=None, *, {options}on_error='raise', origin=False)"
        for name, options in PARSER_OPTIONS.items()
    },
    "vectorized_map": "(fn, *, drop=(), same_each_epoch=False, on_error='raise')",
    "batched_parse_tokens": "(length=None, *, dtype=None, stride=None, on_error='raise', origin=False)",
    "explode": "(columns)",
    "pack_sequences": "(columns, length, *, mode='fit', pad_value='auto')",
    "split_rows": "(fractions, *, by, seed=0)",
    "sample_rows": "(*, weights=None, balance=None, one_per=None, epoch_rows=None)",
    "sliding_windows": "(length, *, stride=1, by=None)",
    "join_rows": "(other, on, *, missing='raise')",
    "statistics": "(columns)",
    "categories": "(column, *, min_count=1)",
    "count_rows": "()",
    "prepare": "(*, part=0, parts=1)",
    "rows_at": "(numbers)",
    "vectorized_filter": "(fn)",
    "chunk_shuffle": "(seed=0, *, window_bytes=None)",
    "bucket_by_length": "(columns, *, num_buckets=16, max_tokens=None, batch_size=None, probe=None, probe_key=None, "
    "safety_factor=1.0, min_samples=1, sparse='merge', pad_to='batch', rebuild=False)",
    "batch_by_budget": "(budget)",
    "bucket_stats": "()",
    "batch_at": "(epoch=None, step=0, *, state=None, rank=None, world_size=None, num_workers=0)",
    "cache_chunks": "(path, *, version=None, storage_options=None)",
    "distribute_even": "(batch_size=None, *, uneven='exact', pad_value='auto', collate=None, virtual_ranks=None, "
    "group=None, rank=None, world_size=None)",
}
RESUME = "set_epoch(epoch); state_dict(); load_state_dict(state)"
MEMBERS = {
    dp.Chunk: "__len__(); __getitem__(name); __contains__(name); __iter__(); keys(); items(); arrow(name); "
    "lengths(name, *, axis=0); flat(name, *, axis=0); rng; row_numbers; seeds",
    dp.Loader: f"__len__(); __iter__(); __enter__(); __exit__(*_); {RESUME}; close(); sampler; batch_sampler; "
    "steps(n); skip(n); stats()",
    dp.ReadingService: f"{RESUME}; initialize(datapipe); checkpoint(); restore(datapipe, serialized_state); "
    "initialize_iteration(seed_generator, iter_reset_fn=None); finalize_iteration(); finalize(); stats()",
    DistributeEven: "__len__(); __iter__(); set_epoch(epoch); map(fn, input_col=None, output_col=None); "
    "__getitem__(index); set_seed(seed); set_shuffle(shuffle=True); "
    "apply_sharding(num_of_instances, instance_id, sharding_group=None); "
    "is_replicable()",
}
PROTOCOLS = {"__len__", "__getitem__", "__contains__", "__iter__", "__enter__", "__exit__"}
REPORTS = {
    BucketStats: "columns buckets rows dropped_rows steps real_tokens padding padding_rate budget fill",
    Bucket: "ranges rows batch_size steps padding",
    StoreReport: "path rows shards columns overhead_bytes stored_bytes source_bytes ratio advice",
    LoaderStats: "batches rows seconds waited_seconds stages advice",
    StageStats: "name cpu_seconds seconds",
    ColumnReport: "name raw_bytes stored_bytes codec",
}
COMMON_FLAGS = "paths --help --format --columns --trust --option --storage-option --on-error=raise --import --json"
FLAGS = {
    "index": "--output --part=0/1",
    "inspect": "",
    "plan": "--ranks=1 --workers=0 --batch-size --bucket --label --plot",
    "convert": "out --level --shuffle --overwrite --append",
}


def parameters(function, skip=0):
    return list(inspect.signature(function).parameters.values())[skip:]


def plain(given):
    """Names, kinds and defaults."""
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))


def maker(name):
    function = IterDataPipe.functions[name]
    return getattr(function, "args", [function])[0]


def real_parameters(name):
    """What a functional name takes after the pipe, with a format's own options in place of `**options`."""
    made = maker(name)
    found = parameters(made.__init__, 2) if inspect.isclass(made) else parameters(made, 1)
    for format in BUILT_IN:
        if name == f"batched_parse_{format.name}" and found[-1].name == "options":
            partitions = inspect.Parameter(
                "partitions", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="bool | None"
            )
            return [found[0], *parameters(format), *[partitions] * (format in TABLES), *found[1:-1]]
    return found


def declared(module):
    """The methods under `if TYPE_CHECKING:`, as functions."""
    nodes = ast.walk(syntax_tree(inspect.getsource(module)))
    (block,) = (node for node in nodes if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    functions = {}
    exec("from __future__ import annotations\n" + ast.unparse(block.body), dict(vars(module)), functions)
    return {node.name: functions[node.name] for node in block.body}


def test_the_exports():
    assert sorted(dp.__all__) == sorted([*EXPORTS, "DataError"])
    assert {name: plain(parameters(getattr(dp, name))) for name in EXPORTS} == EXPORTS
    assert issubclass(dp.DataError, ValueError)


def test_the_functional_names():
    ours = {name for name in IterDataPipe.functions if getattr(maker(name), "__module__", "").startswith("datapipes.")}
    parsers = {name for name in ours if name.startswith("batched_parse_")}  # other tests register their own
    names = ours - parsers | {f"batched_parse_{format.name}" for format in BUILT_IN}
    assert {name: plain(real_parameters(name)) for name in names} == STAGES


@pytest.mark.parametrize("owner", MEMBERS)
def test_the_methods_and_attributes(owner):
    names = {name for base in owner.__mro__ if base.__module__.startswith("datapipes.") for name in vars(base)}
    members = {name: getattr(owner, name) for name in names if name in PROTOCOLS or not name.startswith("_")}
    found = {name + plain(parameters(each, 1)) if callable(each) else name for name, each in members.items()}
    assert found == set(MEMBERS[owner].split("; "))


@pytest.mark.parametrize("report", REPORTS)
def test_the_fields_of_the_reports(report):
    assert [field.name for field in dataclasses.fields(report)] == REPORTS[report].split()


def test_the_commands_and_their_flags():
    def written(action):
        name = action.option_strings[-1] if action.option_strings else action.dest
        has_default = action.nargs != 0 and action.default not in (None, [])
        return f"{name}={action.default}" if has_default else name

    (commands,) = (action.choices for action in _parser()._actions if action.dest == "command")
    found = {name: set(map(written, command._actions)) for name, command in commands.items()}
    assert found.pop("cache") == {"--help", "--json", "--prune"}
    assert found == {name: set(f"{COMMON_FLAGS} {own}".split()) for name, own in FLAGS.items()}


def test_what_editors_are_told_is_what_the_stages_take():
    assert declared(chain).keys() == STAGES.keys() - {"shard_files", "batch_at"}
    assert declared(sink).keys() == {"bucket_stats", "batch_at", "prepare"}
    for name, method in [*declared(chain).items(), *declared(sink).items()]:
        assert parameters(method, 1) == real_parameters(name), name
        assert method.__doc__, name


def test_the_reference_gives_every_signature():
    blocks = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/api.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
    text = " ".join("".join(blocks).split()).replace('"', "'")
    text = text.replace("10 << 30", str(10 << 30))
    assert not [
        name for name, given in [*EXPORTS.items(), *STAGES.items()] if f".{name}{given}".replace('"', "'") not in text
    ]
