"""Every chat template that TRL ships, against `apply_chat_template`, an oracle for labels, and TRL's own masks."""

from itertools import groupby

import pytest

from scripts import render_templates
from tests.support import stock_templates as stock
from tests.support.stock_templates import CHATS, apply, in_its_form, pack
from tests.support.tiers import only_in_full_suite

pytestmark = pytest.mark.xdist_group("stock templates")  # so that each is compiled in one process only


@pytest.fixture(autouse=True)
def full_suite():
    only_in_full_suite("it compiles a hundred templates")


def test_ids_and_labels_are_right_or_the_refusal_is_explained_and_the_table_lists_it():
    outcomes = {name: stock.outcomes(name) for name in stock.STOCK}
    wrong = {
        (name, kind): one for name in outcomes for kind, one in outcomes[name].items() if one not in stock.EXPLAINED
    }
    assert wrong == {} and len(outcomes) >= 108
    assert {of_template["several turns"] for of_template in outcomes.values()} == {"packed"}
    assert render_templates.table(outcomes) in render_templates.PAGE.read_text(encoding="utf-8")


# A twin is TRL's copy of a template with generation tags. We learn what the model must generate, so neither what the
# prompt supplies nor what follows the stop.
ONLY_THE_TWIN_LEARNS = {
    "\n": "what follows the stop",
    "<|endoftext|>": "what follows the stop",
    "\n<|endoftext|>": "what follows the stop",
    "<think>": "the prompt's last tokens",
    "<|channel>thought\n": "the prompt's last tokens",
}
ONLY_WE_LEARN = {
    "\n\n": "a token that spans the end of the prompt",
    "</think>": "where the chat leaves the prompt",
    "<|turn>model\n": "where the chat leaves the prompt",
}


def differences(name, twin):
    rows = list(CHATS.values())
    for row, packed in zip(rows, pack(name, rows), strict=True):
        messages = in_its_form(name, row)
        if packed.skip_reason or any(message.get("content", "") is None for message in messages):
            continue
        theirs = apply(twin, messages, row.get("tools"), return_assistant_tokens_mask=True)
        if theirs is None or theirs["input_ids"] != apply(name, messages, row.get("tools"))["input_ids"]:
            continue
        tokens = zip(packed.ids, packed.is_learned, map(bool, theirs["assistant_masks"]), strict=False)
        runs = groupby(tokens, key=lambda token: token[1:])
        yield [(ours, stock.tokenizer().decode([id for id, *_ in run])) for (ours, other), run in runs if ours != other]


def test_labels_differ_from_the_masks_of_trl_s_twins_only_in_known_ways():
    compared = 0
    for name, twin in stock.TWINS.items():
        if "endgeneration" in stock.TEMPLATES[name]:
            continue  # its own tags decide
        for found in differences(name, twin):
            compared += 1
            assert [
                (name, text) for ours, text in found if text not in (ONLY_WE_LEARN if ours else ONLY_THE_TWIN_LEARNS)
            ] == []
    assert compared > 400


def test_generation_tags_give_transformers_mask():
    for name in ["gemma4_v10_training", "qwen3_training", "laguna", "lfm2_2_5", "muse_spark", "gptoss_training"]:
        assert not any(differences(name, name)), name


@pytest.mark.parametrize("name", ["gptoss", "qwen3_6", "glm5", "gemma4_v10", "llama3_1", "deepseekv3_v5"])
def test_real_tool_chats(name):
    outcomes = stock.shared_outcomes(name, stock.shared_tool_chats(2))
    assert set(outcomes) <= set(stock.EXPLAINED) and "packed" in outcomes
