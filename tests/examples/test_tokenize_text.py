"""The tokenizer example, run as a user runs it."""

import pytest

from tests.support import run


def test_two_workers_deliver_the_tokens_that_the_tokenizer_gives_each_line_alone(tmp_path):
    tokenizers = pytest.importorskip("tokenizers", minversion="1")
    try:
        tokenizer = tokenizers.Tokenizer.from_pretrained("google-bert/bert-base-uncased").compile()
    except Exception as error:  # the hub's client has many kinds
        pytest.skip(f"the tokenizer cannot be downloaded: {error}")
    lines = [f'Row {row}, a "naïve" café{" tokenizes" * (row % 7)}.' for row in range(101)]
    (tmp_path / "a.txt").write_text("\n".join(lines[:30]), encoding="utf-8")
    (tmp_path / "b.txt").write_text("\n".join(lines[30:]), encoding="utf-8")
    output = run("examples/tokenize_text.py", tmp_path / "*.txt", "--batch-size", 8, "--workers", 2).stdout

    expected = [tokenizer.tokenize(line) for line in lines]
    first, totals = output.splitlines()
    assert first.removeprefix("first row: ").split() in expected
    assert totals.startswith(f"101 rows  {sum(map(len, expected)):,} tokens")
