"""`clean` judges a chat by its turns, and any row by `keep` and `drop`."""

import json

import pytest

import hf_dataprep as hd
from tests.support.files import write_rows
from tests.support.processes import command

POLICY = " ".join(f"Rule {number} says that order {number * 7} ships on day {number % 5}." for number in range(200))
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "unit": {"enum": ["C", "F"]}, "days": {"type": "integer"}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]


def chat(*answers, system=POLICY, **columns):
    answers = [{"role": "assistant"} | ({"content": one} if isinstance(one, str) else one) for one in answers]
    return {
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": "Well?"}, *answers]
    } | columns


def call(arguments, name="weather"):
    return {"tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}]}


def reason_of(row, **options):
    return next(iter(hd.clean([row], **options).report["rows_left_out"]), None)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (chat(), "no answer"),
        (chat(""), "empty answer"),
        (chat(" \n"), "empty answer"),
        (chat({"content": "", "reasoning_content": "Hm."}), "empty answer"),
        ({"instruction": "Name a colour.", "output": ""}, "empty answer"),
        (chat("sorry " * 200), "repetitive answer"),
        (chat("对不起" * 200), "repetitive answer"),
        (chat({"content": "Yes.", "reasoning_content": "Wait, let me think again. " * 60}), "repetitive answer"),
        (chat(call('{"city": "Oslo"'), tools=TOOLS), "invalid arguments"),
        (chat(call("[1]")), "invalid arguments"),
        (chat(call({"unit": "C"}), tools=TOOLS), "invalid arguments"),
        (chat(call({"city": 3}), tools=TOOLS), "invalid arguments"),
        (chat(call({"city": "Oslo", "unit": "K"}), tools=json.dumps(TOOLS)), "invalid arguments"),
        (
            {"conversations": [{"from": "human", "value": "Hi."}, {"from": "function_call", "value": "{name"}]},
            "invalid arguments",
        ),
        (chat(call({}, "email"), tools=TOOLS), "undeclared tool"),
        (chat(call({}, "email"), tools=[]), "undeclared tool"),
        ({"prompt": "Who?", "chosen": "Me.", "rejected": "Me. "}, "chosen equals rejected"),
        ({"chosen": chat("Me.")["messages"], "rejected": chat("Me.")["messages"]}, "chosen equals rejected"),
    ],
)
def test_each_fault_has_its_reason(row, reason):
    assert reason_of(row) == reason


@pytest.mark.parametrize(
    "row",
    [
        chat("Yes.", system="Say yes. " * 300),
        chat("", call({"city": "Oslo", "days": 2, "unit": None}), tools=TOOLS),
        chat(call("", "email")),
        chat(call({}, "email"), system="You may call email.", tools=TOOLS),
        chat("\n".join(f"| {number:04b} | {number % 2} |" for number in range(16))),
        chat("sorry " * 200, label=False),
        chat({"content": "", "weight": 0}, "Yes."),
        chat(answer="4"),
        {"prompt": "Who?", "chosen": "Me.", "rejected": "sorry " * 200},
        {
            "prompt": "Rain?",
            "chosen": [{"role": "assistant"} | call({"a": 1})],
            "rejected": [{"role": "assistant"} | call({})],
        },
        {"conversation": [{"role": "caller", "content": "Hello, is that the shop?"}]},
        chat("I'm sorry, but I can't help with that."),
    ],
)
def test_chats_that_only_look_faulty_stay(row):
    assert reason_of(row) is None


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (chat("I'm sorry, but I can't help with that."), "refusal"),
        (chat("很抱歉，我无法帮助您预订机票。"), "refusal"),
        (chat("I am ChatGPT."), "names another assistant"),
        (chat("As a language model trained by OpenAI, I like tea."), "names another assistant"),
        (chat("I am Claude.", system="You are Claude."), None),
        (chat("ChatGPT was made by OpenAI."), None),
        (chat("I'm sorry to hear that. I can't help but agree."), None),
    ],
)
def test_refusals_go_on_request(row, reason):
    assert reason_of(row, drop_refusals=True) == reason


ROWS = [
    {"text": "One is first.", "url": "https://a.org/docs/1", "stars": 3, "tags": ["x", "y"], "meta": {"ok": True}},
    {"text": "Two comes next.", "url": "https://a.org/blog/2", "stars": 4.0, "tags": [], "meta": {"ok": False}},
    {"text": "Three ends it.", "url": "https://b.org/docs/3", "stars": None, "tags": ["y"], "meta": {"ok": True}},
]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"keep": "url=*/docs/*"}, [0, 2]),
        ({"keep": ["stars=3", "stars=4"]}, [0, 1]),
        ({"keep": ["stars=[34]", "meta.ok=true"]}, [0]),
        ({"drop": ["tags=x", "stars="]}, [1]),
        ({"keep": "source=*a.org*", "drop": "URL=*blog*"}, [0]),
        ({"drop": "kind=code"}, [0, 1, 2]),
    ],
)
def test_keep_and_drop(options, kept):
    assert hd.clean(ROWS, **options).indices.tolist() == kept


def test_a_call_stays_valid_when_its_number_is_redacted():
    tool = {"name": "dial", "parameters": {"type": "object", "properties": {"phone": {"type": "integer"}}}}
    calling = {"role": "assistant", "tool_calls": [{"name": "dial", "arguments": {"phone": 4155550132}}]}
    redacted = hd.clean(
        [{"messages": [{"role": "user", "content": "Ring Ann."}, calling], "tools": [tool]}], redact=True
    )
    assert redacted.report["redacted"] == {"telephone number": 1}
    assert hd.clean(redacted).report["rows_left_out"] == {}


def test_a_kind_is_ours_or_the_rows_own():
    rows = [{"text": "One is first.", "kind": "chat"}, {"text": "Two comes next.", "kind": "mail"}, {"text": "x = 3"}]
    assert hd.clean(rows, keep="kind=chat").indices.tolist() == [0]
    assert hd.clean(rows, keep="kind=pro*", drop="kind=mail").indices.tolist() == [0, 2]


def test_a_source_outlasts_an_earlier_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [write_rows(tmp_path / f"{name}.jsonl", [{"text": f"The text of {name}."}]).name for name in "ab"]
    hd.dedup(files).save("unique")
    command("clean unique --drop source=a.* --out cleaned")
    assert json.loads((tmp_path / "cleaned/report.json").read_text())["rows_left_out"] == {"matches drop": 1}
    assert hd.clean(hd.dedup(files), keep="source=b.jsonl").indices.tolist() == [1]


@pytest.mark.parametrize(
    ("rule", "message"), [("stars", "COLUMN=GLOB"), ("stars>=3", "COLUMN=GLOB"), ("star=3", "No input has the column")]
)
def test_a_rule_that_cannot_be_meant_is_refused(rule, message):
    with pytest.raises(hd.DataprepError, match=message):
        hd.clean(ROWS, keep=rule)
