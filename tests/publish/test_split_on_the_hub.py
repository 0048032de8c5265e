import hf_dataprep as hd
from tests.support.crawls import prose


def test_a_pushed_split_opens_by_name_with_its_origins():
    parts = hd.split([{"text": text, "document": number // 4} for number, text in enumerate(prose(40))], 0.2)
    hd.push(parts, "me/parts")
    assert hd.dedup("me/parts").dataset.to_list() == parts.dataset.to_list()
    test = hd.dedup("me/parts::test")
    assert test.dataset.to_list() == parts.test.to_list()
    assert set(test.origins["source"]) == set(parts.origins["source"])
