from dataclasses import dataclass

import numpy as np

from hf_dataprep.core.workers import Runner
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.grouping import GroupReducer, RowGroups, store_entries

ENTRY = np.dtype([("key", np.uint64), ("row", np.int64)])


@dataclass(frozen=True)
class FirstRows(GroupReducer[np.ndarray]):
    def reduce(self, groups, scratch) -> np.ndarray:
        return groups.entries["row"][groups.bounds[:-1]]


def test_a_few_megabytes_of_keys_make_work_for_several_workers():
    entries = np.empty(200_000, ENTRY)
    entries["key"] = np.random.default_rng(0).integers(50_000, size=len(entries))
    entries["row"] = np.arange(len(entries))
    workspace = Workspace(Runner(2))
    stored = [store_entries(workspace.scratch, some) for some in np.split(entries, 20)]

    parts = list(RowGroups.of(workspace, ENTRY, [stored]).reduce(FirstRows()))
    assert len(parts) > 4 and max(map(len, parts)) < 2 * min(map(len, parts))
    assert sorted(np.concatenate(parts)) == sorted(np.unique(entries["key"], return_index=True)[1])
