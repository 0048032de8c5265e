"""A kernel's cached code follows what it compiles in from other files."""

import runpy

from numba.core import config

CALLER = """
from hf_dataprep.core.kernels import kernel

@kernel
def total():
    return part() + OFFSET
"""
CALLEE = """
from hf_dataprep.core.kernels import kernel

@kernel
def part():
    return {}
"""


def test_a_kernel_is_compiled_again_only_when_what_it_uses_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    caller, callee = tmp_path / "caller.py", tmp_path / "callee.py"
    caller.write_text(CALLER)

    def answer_and_cache_hits(part, offset):
        callee.write_text(CALLEE.format(part))
        names = {"part": runpy.run_path(callee, run_name="hf_dataprep")["part"], "OFFSET": offset}
        total = runpy.run_path(caller, names, run_name="hf_dataprep")["total"]
        return total(), total.stats.cache_hits.total()

    assert answer_and_cache_hits(1, 100) == (101, 0)
    assert answer_and_cache_hits(1, 100) == (101, 1)
    assert answer_and_cache_hits(22, 100) == (122, 0)
    assert answer_and_cache_hits(22, 300) == (322, 0)
