"""Template arguments and `allowed_special` in Mistral's formats."""

import numpy as np
import pytest

import hf_dataprep as hd
from hf_dataprep.chat.mistral.template import MistralTemplate
from hf_dataprep.chat.template_choice import detect_template
from hf_dataprep.tokenizer.loading import load_tokenizer
from tests.support.chats import chat, encode, learned, oracle, read
from tests.support.tekken import EFFORT, cut_down, write_tekken
from tests.support.tokenizers import mistral

HIGH = {"reasoning_effort": "high"}


def template_ids(row, tokenizer, arguments=None, allowed_special=()):
    loaded = load_tokenizer(tokenizer)
    template = MistralTemplate(loaded, detect_template(loaded), True, arguments or {}, allowed_special)
    [signed] = template.tokenize([template.draft(read(row))])
    return np.where(signed < 0, ~signed, signed).tolist()


def test_a_rows_arguments_come_before_the_jobs():
    row = chat("q", "a")
    assert template_ids(row, mistral("v15-tekken"), HIGH) == oracle("v15-tekken", row["messages"], **HIGH).tokens
    row["chat_template_kwargs"] = {"reasoning_effort": "none"}
    assert template_ids(row, mistral("v15-tekken"), HIGH) == oracle("v15-tekken", row["messages"]).tokens


def test_settings_are_not_learned():
    [row] = encode([chat("q", "a", chat_template_kwargs=HIGH)], mistral("v15-tekken"))
    assert '{"reasoning_effort": "high"}' in mistral("v15-tekken").decode(row["input_ids"])
    assert learned(row, mistral("v15-tekken")) == "a</s>"


@pytest.mark.parametrize(
    ("version", "arguments", "message"),
    [
        ("v13-tekken", HIGH, "takes no arguments"),
        ("v15-tekken", {"enable_thinking": True}, "Drop 'enable_thinking'"),
        ("v15-tekken", {"reasoning_effort": "low"}, "one of"),
        ("v15-tekken", {"response_format": {"type": "json_schema"}}, "json_schema.schema"),
    ],
)
def test_arguments_that_the_model_does_not_take_are_refused(version, arguments, message):
    with pytest.raises(hd.DataprepError, match=message):
        template_ids(chat("q", "a"), mistral(version), arguments)

    rows = [chat("q", "a"), chat("q", "a", chat_template_kwargs=arguments)]
    report = hd.pack(rows, mistral(version), on_error="skip").report
    assert report["rows_left_out"] == {"bad template argument": 1}


def test_the_file_says_which_settings_there_are_and_their_defaults(tmp_path):
    def with_settings(name, **settings):
        return write_tekken(tmp_path / name, cut_down(15) | {"model_settings_builder": settings})

    row = chat("q", "a")
    high_by_default = with_settings("high", reasoning_effort=EFFORT | {"default": "high"})
    assert encode([row], high_by_default)[0]["input_ids"] == oracle("v15-tekken", row["messages"], **HIGH).tokens
    with pytest.raises(hd.DataprepError, match="takes only reasoning_effort"):
        template_ids(row, high_by_default, {"response_format": {"type": "json_object"}})
    with pytest.raises(hd.DataprepError, match="unknown model setting 'verbosity'"):
        hd.ChatEncoder(with_settings("newer", verbosity=EFFORT))

    unstated = write_tekken(tmp_path / "unstated", cut_down(15) | {"model_settings_builder": None})
    with pytest.raises(hd.DataprepError, match="default reasoning_effort"):
        hd.pack([row], unstated)


def test_allowed_special_tokens_are_tokens_in_text():
    tokenizer = mistral("v13-tekken")
    row = chat("[INST]", "[THINK]hm[/THINK]a")
    assert template_ids(row, tokenizer) == oracle("v13-tekken", row["messages"]).tokens

    as_reasoning = chat("[INST]", [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "a"}])
    expected = oracle("v13-tekken", as_reasoning["messages"]).tokens
    assert template_ids(row, tokenizer, allowed_special=["[THINK]", "[/THINK]"]) == expected
