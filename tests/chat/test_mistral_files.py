"""Reading a tekken file, and telling the version however the tokenizer is given."""

import json
import random

import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from transformers import AutoTokenizer, MistralCommonBackend, TokenizersBackend

import hf_dataprep as hd
from hf_dataprep.chat.template_choice import detect_template
from hf_dataprep.remote.spec import BYTE_TOKENS
from hf_dataprep.tokenizer.formats import implied_merges
from hf_dataprep.tokenizer.loading import load_tokenizer
from hf_dataprep.tokenizer.patterns import PATTERNS, PROBES
from hf_dataprep.tokenizer.tekken import HEADER_KEY, find_merges
from tests.support.chats import CALL, chat, encode, oracle
from tests.support.processes import python
from tests.support.releases import skip_under_lowest_transformers
from tests.support.tekken import CUT_DOWN, cut_down, cut_down_file, without_mistral_common, write_tekken
from tests.support.tokenizers import mistral, mistral_file

ROW = chat("Say:\n//a CamelCase", "b", system="Rules.")
ROW["messages"][2:2] = [CALL, {"role": "tool", "tool_call_id": "abcdefghi", "content": "r"}]
MISTRALS_TEMPLATE = "{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}"
OTHER_TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}</s>{% endfor %}"


def expected_ids(version):
    return oracle(version, ROW["messages"]).tokens


def our_ids(tokenizer, **options):
    with without_mistral_common():
        return encode([ROW], tokenizer, **options)[0]["input_ids"]


def save_converted(version, folder):
    """As another tool would: with a `tokenizer.json`, and nothing that states the version."""
    mistral(version).save_pretrained(folder)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    del config[HEADER_KEY]
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    assert not (folder / "tekken.json").exists()


def test_merges_equal_those_of_the_plain_twin():
    generator = random.Random(0)
    for _ in range(30):  # ranks in any order, and tokens that no merge makes
        words = {bytes(generator.choices(b"ab", k=generator.randint(2, 7))): None for _ in range(60)}
        ranked = [*BYTE_TOKENS, *words]
        assert find_merges(ranked) == implied_merges({token: rank for rank, token in enumerate(ranked)}).merges


def test_every_token_has_mistrals_id():
    ours = mistral("v15-tekken")
    theirs = Tekkenizer.from_file(mistral_file("v15-tekken"))
    assert [ours.decode([token_id]) for token_id in range(len(ours))] == theirs.vocab()
    texts = PROBES + theirs.vocab()[theirs.num_special_tokens :]
    assert ours(texts)["input_ids"] == [theirs.encode(text, bos=False, eos=False) for text in texts]
    assert (ours.bos_token_id, ours.eos_token_id, ours.pad_token_id) == (1, 2, 11)


@pytest.mark.parametrize("version", CUT_DOWN)
def test_the_stated_version_decides_beside_other_files(version, tmp_path):
    expected = expected_ids(version)
    file = write_tekken(tmp_path, cut_down(CUT_DOWN[version]))
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": MISTRALS_TEMPLATE}))
    assert our_ids(file) == our_ids(tmp_path) == expected

    save_converted(version, tmp_path / "converted")
    write_tekken(tmp_path / "converted", cut_down(CUT_DOWN[version]))
    (tmp_path / "converted" / "chat_template.jinja").write_text(MISTRALS_TEMPLATE)
    assert our_ids(tmp_path / "converted") == expected
    assert our_ids(TokenizersBackend.from_pretrained(tmp_path / "converted")) == expected


def test_transformers_objects_from_a_tekken_file():
    file = cut_down_file("v13-tekken")
    assert our_ids(MistralCommonBackend(file)) == expected_ids("v13-tekken")
    skip_under_lowest_transformers("does not convert the control tokens of a tekken file")
    assert our_ids(TokenizersBackend.from_pretrained(file.parent)) == expected_ids("v13-tekken")


def test_any_name_and_order_of_keys(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps(dict(reversed(cut_down(11).items()))), encoding="utf-8-sig")
    assert our_ids(tmp_path / "mine.json") == expected_ids("v11-tekken")


def test_the_version_survives_saving_and_extending(tmp_path):
    mistral("v15-tekken").save_pretrained(tmp_path)
    assert our_ids(AutoTokenizer.from_pretrained(tmp_path)) == expected_ids("v15-tekken")
    extended = hd.extend_vocab(mistral("v15-tekken"), words=[" Shirazology"])
    assert our_ids(extended) == expected_ids("v15-tekken")


def test_a_conversion_with_the_wrong_pattern_is_repaired(tmp_path, caplog):
    save_converted("v7-tekken", tmp_path)
    write_tekken(tmp_path, cut_down(7))
    spec = json.loads((tmp_path / "tokenizer.json").read_text())
    spec["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = PATTERNS["gpt2"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    question = ROW["messages"][1]["content"]
    assert load_tokenizer(tmp_path).encode(question) != mistral("v7-tekken").encode(question)
    assert our_ids(tmp_path) == expected_ids("v7-tekken")
    assert "another pattern" in caplog.text


def test_another_format_beside_the_file_is_asked_about_unless_it_is_a_fine_tunes(tmp_path):
    write_tekken(tmp_path, cut_down(13))
    (tmp_path / "chat_template.jinja").write_text(OTHER_TEMPLATE)
    tokenizer = load_tokenizer(tmp_path)
    with pytest.raises(hd.DataprepError, match='template="chat_template"`, or `template="v13"'):
        hd.ChatEncoder(tokenizer)
    assert encode([ROW], tokenizer, template="v13")[0]["input_ids"] == expected_ids("v13-tekken")

    tokenizer.add_tokens(["<|im_start|>"], special_tokens=True)
    assert detect_template(tokenizer) == "chat_template"

    set_in_code = load_tokenizer(cut_down_file("v13-tekken"))
    set_in_code.chat_template = OTHER_TEMPLATE
    assert detect_template(set_in_code) == "chat_template"


@pytest.mark.parametrize("version", ["v17", "v5", "tekken", None])
def test_an_unknown_version_is_refused(version, tmp_path):
    content = cut_down(13)
    content["config"]["version"] = version
    write_tekken(tmp_path, content)
    (tmp_path / "chat_template.jinja").write_text(MISTRALS_TEMPLATE)
    with pytest.raises(hd.DataprepError, match=f"config.version {version!r}"):
        our_ids(tmp_path)
    assert our_ids(tmp_path, template="v13") == expected_ids("v13-tekken")


@pytest.mark.parametrize("version", ["v3-tekken", "v7-tekken", "v13-tekken"])
def test_a_version_that_cannot_be_told_is_not_guessed(version, tmp_path):
    save_converted(version, tmp_path)
    with pytest.raises(hd.DataprepError, match="several versions"):
        our_ids(tmp_path)
    assert our_ids(tmp_path, template=version.removesuffix("-tekken")) == expected_ids(version)

    template = MISTRALS_TEMPLATE if version == "v3-tekken" else "[SYSTEM_PROMPT]" + MISTRALS_TEMPLATE
    (tmp_path / "chat_template.jinja").write_text(template)
    told = {"v3-tekken": "tekken", "v7-tekken": "v7", "v13-tekken": "chat_template"}
    assert detect_template(load_tokenizer(tmp_path)) == told[version]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content.pop("special_tokens"), 'no "special_tokens"'),
        (lambda content: content["special_tokens"].pop(5), "ranks that count from 0"),
        (lambda content: content["vocab"].pop(500), "in the order of their ranks"),
        (lambda content: content["config"].update(default_vocab_size=9000), "8,900 distinct tokens"),
        (lambda content: content["config"].pop("pattern"), "lacks config.pattern"),
        (lambda content: content.pop("vocab"), "not a tekken file"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, tmp_path):
    content = cut_down(11)
    damage(content)
    write_tekken(tmp_path, content)
    with pytest.raises(hd.DataprepError, match=message):
        load_tokenizer(tmp_path)


def test_a_fresh_process_never_imports_mistral_common(tmp_path):
    """It is installed here, so transformers would import it at any chance."""
    save_converted("v15-tekken", tmp_path / "model")
    write_tekken(tmp_path / "model", cut_down(15))
    (tmp_path / "model" / "config.json").write_text('{"model_type": "mistral3"}')
    tokenizers = [str(cut_down_file("v3-tekken")), str(tmp_path / "model")]
    code = f"""
import hf_dataprep as hd
ids = [hd.ChatEncoder(tokenizer)({{"messages": [{ROW["messages"]!r}]}})["input_ids"][0] for tokenizer in {tokenizers!r}]
print(json.dumps([ids, "mistral_common" in sys.modules]))
"""
    assert python(code, tmp_path) == [[expected_ids("v3-tekken"), expected_ids("v15-tekken")], False]


def test_a_document_starts_with_the_bos_as_in_mistral_s_own_library():
    file = mistral_file("v7-tekken")
    expected = Tekkenizer.from_file(file).encode("The court shall sit.", bos=True, eos=True)
    assert hd.pack([{"text": "The court shall sit."}], file, 64).dataset[0]["input_ids"] == expected
