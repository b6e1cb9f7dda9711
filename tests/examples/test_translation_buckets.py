"""The example of length buckets, run as a user runs it."""

import math
import random
import re

from tests.support import torchrun

REPORT = re.compile(r"buckets: +[\d,]+ tokens a second  ([\d,]+) rows  ([\d,]+) tokens  padding ([\d.]+)%.* loss (\S+)")


def test_two_ranks_learn_from_every_word_of_two_text_files_with_less_padding_in_buckets(tmp_path):
    rng = random.Random(0)
    sources = ["", " a  b ", "a\rb", *(" ".join(rng.choices("abc", k=rng.randint(1, 20))) for _ in range(297))]
    targets = ["A", "", "A B", *(f"{line.upper()} ." for line in sources[3:])]
    (tmp_path / "source.txt").write_bytes("\n".join(sources).encode())
    (tmp_path / "target.txt").write_bytes("".join(f"{line}\r\n" for line in targets).encode("utf-8-sig"))
    files = tmp_path / "source.txt", tmp_path / "target.txt"
    output = torchrun(2, "examples/translation_buckets.py", *files, "--max-tokens", 512).stdout

    words = f"{sum(len(line.split()) for line in sources + targets):,}"
    bucketed, plain = REPORT.findall(output)
    assert bucketed[:2] == plain[:2] == ("300", words)
    assert f"{words} real tokens" in output
    assert float(bucketed[2]) < float(plain[2]) / 2
    assert max(float(bucketed[3]), float(plain[3])) < math.log(5)  # a guess among four words and the end
