"""`convert` on chats: each form that `pack` reads becomes a row that TRL's trainers take as it is."""

import json

import pandas as pd
import pyarrow as pa
import pytest
from datasets import load_dataset
from PIL import Image

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer
from tests.support.files import write_rows
from tests.support.processes import command
from tests.support.tokenizers import tiny_mistral

QUESTION = {"role": "user", "content": "Who?"}
GOOD = {"role": "assistant", "content": "Me."}
BAD = {"role": "assistant", "content": "You."}
SHAREGPT = [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Me."}]

ADD = {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": {"b": {}, "a": {}}}}
CALL = {"name": "add", "arguments": {"b": 1, "a": 2.5}}
CALLING = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]}
WITH_TOOLS = {
    "messages": [QUESTION, CALLING, {"role": "tool", "content": "3.5"}, GOOD],
    "tools": [{"type": "function", "function": ADD}],
}
PAIR = {"prompt": [QUESTION], "chosen": [GOOD], "rejected": [BAD]}
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)

CHATS = [
    {"conversations": SHAREGPT},
    {"Messages": json.dumps([QUESTION, GOOD])},
    {"messages": [{"role": "user", "content": [{"type": "text", "text": "Who?"}]}, GOOD]},
    {"instruction": "Who?", "input": "", "output": "Me."},
    {"prompt": "Who?", "completion": "Me."},
    {"prompt": [QUESTION], "completion": [GOOD]},
    {"question": "Who?", "answer": "Me."},
    {"query": "Who?", "answers": ["Me."]},
    {"text": "Human: Who?\n\nAssistant: Me."},
]
TOOL_CHATS = [
    WITH_TOOLS,
    {
        "conversations": [
            SHAREGPT[0],
            {"from": "function_call", "value": json.dumps(CALL)},
            {"from": "observation", "value": "3.5"},
            SHAREGPT[1],
        ],
        "tools": json.dumps([ADD]),
    },
    {
        "conversations": [
            SHAREGPT[0],
            {"from": "gpt", "value": f"<tool_call>{json.dumps(CALL)}</tool_call>"},
            {"from": "tool", "value": "<tool_response>3.5</tool_response>"},
            SHAREGPT[1],
        ],
        "functions": [ADD],
    },
    {
        "messages": [
            QUESTION,
            {"role": "assistant", "function_call": CALL | {"arguments": json.dumps(CALL["arguments"])}},
            {"role": "function", "content": "3.5"},
            GOOD,
        ],
        "tools": [ADD],
    },
]
PAIRS = [
    PAIR,
    {"prompt": "Who?", "chosen": "Me.", "rejected": "You."},
    {"conversations": SHAREGPT[:1], "chosen": SHAREGPT[1], "rejected": {"from": "gpt", "value": "You."}},
    {"chosen": [QUESTION, GOOD], "rejected": [QUESTION, BAD]},
    {"messages": [QUESTION, GOOD], "chosen": [GOOD], "rejected": [BAD]},
    {"chosen": "Human: Who?\n\nAssistant: Me.", "rejected": "Human: Who?\n\nAssistant: You."},
]
LABELLED = [{"messages": [QUESTION, GOOD], "label": True}, {"instruction": "Who?", "output": "You.", "kto_tag": 0}]
KTO = [
    {"prompt": [QUESTION], "completion": [GOOD], "label": True},
    {"prompt": [QUESTION], "completion": [BAD], "label": False},
]


def converted(data, **options):
    rows = hd.convert(data, **options).dataset.remove_columns(["source", "kind"])
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


@pytest.mark.parametrize(
    ("forms", "expected"), [(CHATS, {"messages": [QUESTION, GOOD]}), (TOOL_CHATS, WITH_TOOLS), (PAIRS, PAIR)]
)
def test_every_form_gives_the_same_row_alone_and_among_the_others(forms, expected):
    for row in [*converted(forms), *(converted([form])[0] for form in forms), *converted(hd.convert(forms))]:
        assert json.dumps(row, sort_keys=True) == json.dumps(expected, sort_keys=True)


def test_arguments_keep_their_order_and_their_types():
    other = json.loads(json.dumps(WITH_TOOLS).replace('{"b": 1, "a": 2.5}', '{"a": 2, "b": 0.5}'))
    calls = [row["messages"][1]["tool_calls"][0] for row in converted([WITH_TOOLS, other])]
    assert [json.dumps(call["function"]["arguments"]) for call in calls] == ['{"b": 1, "a": 2.5}', '{"a": 2, "b": 0.5}']


def test_a_label_is_a_preference_only_for_certain():
    assert converted(LABELLED) == KTO
    classes = [{"prompt": "Who?", "completion": "Me.", "label": label} for label in (0, 1, 2)]
    assert converted(classes)[0] == {"messages": [QUESTION, GOOD], "label": 0}
    with pytest.raises(hd.DataprepError, match="may be a preference or a class"):
        hd.convert(classes[:2])
    assert [row["label"] for row in converted(classes[:2], label_column="label")] == [False, True]


def test_mixed_types_need_a_choice():
    mixed = [CHATS[0], PAIRS[1], *LABELLED]
    with pytest.raises(hd.DataprepError, match='2 labelled answers and 1 plain chats and 1 pref.*`to="messages"`'):
        hd.convert(mixed)
    mixed.append({"text": "Prose."})
    assert converted(mixed, to="messages") == [{"messages": [QUESTION, GOOD]}] * 3
    assert hd.convert(mixed, to="messages").report["rows_left_out"] == {"labelled as bad": 1, "not a chat": 1}
    assert converted(mixed, to="pairs") == [PAIR]
    assert hd.convert(mixed, to="pairs").report["rows_left_out"] == {"not a pair": 3, "not a chat": 1}
    assert converted(mixed, to="kto") == [KTO[0], *KTO, *KTO]
    assert hd.convert(mixed, to="kto").indices.tolist() == [0, 1, 1, 2, 3]


def test_other_columns_stay_and_none_misleads_a_trainer():
    row = {"id": 7, "system": "Be brief.", "conversations": SHAREGPT, "prompt": "Who?", "answer": "Me."}
    system = {"role": "system", "content": "Be brief."}
    expected = {"id": 7, "messages": [system, QUESTION, GOOD], "original_prompt": "Who?", "answer": "Me."}
    assert converted([row]) == [expected]
    assert converted([{"dialog": SHAREGPT}], messages_column="dialog") == [{"messages": [QUESTION, GOOD]}]


@pytest.mark.parametrize(("prompt", "answer"), [("Asked", "Reply"), ("text", "label"), ("Prompt", "system")])
def test_named_columns_become_a_chat(prompt, answer):
    cells = [("Who?", "Me."), ("Who?", " "), (None, "Me."), ("Who?", 0)]
    rows = [{"id": 7, prompt: asked, answer: reply} for asked, reply in cells]
    options = {"prompt_columns": prompt.lower(), "answer_column": answer}
    assert converted(rows, **options) == [
        {"id": 7, "messages": [QUESTION, GOOD]},
        {"id": 7, "messages": [QUESTION, GOOD | {"content": "0"}]},
    ]
    assert hd.convert(rows, **options).report["rows_left_out"] == {"no answer": 1, "no prompt": 1}


def test_every_wrong_turn_from_a_table_names_the_way_to_chats(tmp_path, capsys):
    (table := tmp_path / "tickets.csv").write_text("Ticket;Subject;Body;Reply\n1;Help;Who?;Me.\n")
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    pack = f"pack --tokenizer {tmp_path / 'tokenizer'}"

    def run(line, data=table):
        try:
            command(f"{line} {data} --out {tmp_path / 'out'} --overwrite")
        except hd.DataprepError as error:
            return str(error)
        return capsys.readouterr().out

    way = "hf-dataprep convert --prompt-column NAME --answer-column NAME"
    assert way in run("convert --to messages", write_rows(tmp_path / "b.jsonl", [{"text": "Who?", "reply": "Me."}]))
    both = "--text-column Body --text-column Reply"
    for line in ["convert", "clean", pack, f"{pack} {both}", f"convert --to messages {both}"]:
        assert way in run(line), line
    assert way in run(pack, write_rows(tmp_path / "a.jsonl", [{"question": "Who?", "reply": "Me."}]))
    assert way in (refusal := run("convert --to messages")) and "--text-column" not in refusal
    assert "only: Ticket, Subject, Body, Reply." in run(pack)
    assert "needs both --prompt-column and --answer-column" in run("convert --prompt-column Body")
    assert "Check --prompt-column and --answer-column" in run("convert --prompt-column Body --answer-column Replay")

    run("convert --prompt-column Subject --prompt-column Body --answer-column Reply")
    command(f"{pack} {tmp_path / 'out'} --show 1")
    assert "[user]Help\n\nWho?</s>[assistant]⟦Me.</s>⟧" in capsys.readouterr().out


def test_a_bad_chat_is_named(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [CHATS[0], {"messages": [{"role": "narrator", "content": "Once."}]}])
    with pytest.raises(hd.DataprepError, match="a.jsonl, line 2: unknown role"):
        hd.convert(file)
    assert hd.convert(file, on_error="skip").report["rows_left_out"] == {"unknown role": 1}


def test_pictures_go_with_their_rows(tmp_path):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (4, 3)).save(tmp_path / "in" / "a.png")
    row = {"image": "a.png", "conversations": [{"from": "human", "value": "<image>Who?"}, SHAREGPT[1]]}
    hd.convert(write_rows(tmp_path / "in" / "a.jsonl", [row])).save(tmp_path / "out")
    (tmp_path / "in" / "a.png").unlink()
    [row] = load_dataset(str(tmp_path / "out"), split="train")
    assert row["messages"][0]["content"] == [{"type": "image"}, {"type": "text", "text": "Who?"}]
    assert [picture.size for picture in row["images"]] == [(4, 3)]


def test_packs_are_the_same_after_converting():
    context = {"prompt": [QUESTION, BAD, QUESTION], "completion": [GOOD]}
    rows = [*CHATS, *TOOL_CHATS[:3], context]
    packs = [hd.pack(data, byte_tokenizer(), chat_template=TEMPLATE).dataset for data in (rows, hd.convert(rows))]
    for column in ("input_ids", "labels"):
        assert packs[0][column][:] == packs[1][column][:]


@pytest.mark.parametrize(
    ("method", "sources"),
    [
        ("SFT", [TOOL_CHATS, CHATS, [CHATS[0] | {"chat_template_kwargs": {"brief": True}}]]),
        ("DPO", [[{"prompt": "Who?", "chosen": [CALLING], "rejected": "You.", "tools": [ADD]}], PAIRS]),
        ("KTO", [[WITH_TOOLS | {"label": True}], LABELLED]),
    ],
)
def test_trl_trains_on_the_saved_rows(method, sources, tmp_path):
    import trl

    files = [write_rows(tmp_path / f"{number}.jsonl", rows) for number, rows in enumerate(sources)]
    dataset = load_dataset(str(hd.convert(files).save(tmp_path / "out")), split="train")
    assert len(set(dataset["source"])) == len(sources)

    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.pad_token = tokenizer.eos_token
    settings = {"max_steps": 1, "per_device_train_batch_size": len(dataset), "use_cpu": True, "bf16": False}
    arguments = getattr(trl, f"{method}Config")(tmp_path / "run", report_to=[], save_strategy="no", **settings)
    reference = {} if method == "SFT" else {"ref_model": tiny_mistral(len(tokenizer))}
    trainer = getattr(trl, f"{method}Trainer")(
        tiny_mistral(len(tokenizer)), args=arguments, train_dataset=dataset, processing_class=tokenizer, **reference
    )
    assert 0 < trainer.train().training_loss < 20

    all_ids = [ids for row in trainer.train_dataset for name, ids in row.items() if name.endswith("_ids")]
    seen = " ".join(map(tokenizer.decode, all_ids))
    assert json.dumps(CALL) in seen and json.dumps(ADD) in seen and "null" not in seen


@pytest.mark.parametrize(
    "row",
    [
        PAIR,
        {"prompt": "Who?", "chosen": [QUESTION, GOOD], "rejected": [QUESTION, BAD]},
        {"conversations": SHAREGPT[:1], "chosen": SHAREGPT[1], "rejected": {"from": "gpt", "value": "You."}},
        {"prompt": [QUESTION], "completion": [GOOD]},
    ],
)
def test_messages_in_the_cells_of_a_csv_file_are_read_as_json_or_refused(row, tmp_path):
    cells = {name: value if isinstance(value, str) else json.dumps(value) for name, value in row.items()}
    pd.DataFrame([cells]).to_csv(tmp_path / "a.csv", index=False)
    assert hd.convert(tmp_path / "a.csv", to="messages").dataset["messages"][:] == [[QUESTION, GOOD]]
    assert hd.pack(tmp_path / "a.csv", byte_tokenizer()).dataset[:] == hd.pack([row], byte_tokenizer()).dataset[:]

    pd.DataFrame([row]).to_csv(tmp_path / "python.csv", index=False)
    with pytest.raises(hd.DataprepError, match="no JSON"):
        hd.convert(tmp_path / "python.csv")


def test_an_answer_that_quotes_a_chat_stays_text():
    [row] = hd.convert([{"prompt": "Write a chat.", "completion": json.dumps([GOOD])}]).dataset
    assert row["messages"][1]["content"] == json.dumps([GOOD])


def test_the_calls_of_a_pair_lose_the_padding_of_a_table():
    def answer(arguments):
        return [{"role": "assistant", "content": "", "tool_calls": [{"name": "add", "arguments": arguments}]}]

    rows = [{"prompt": [QUESTION], "chosen": answer({name: 1}), "rejected": answer({name: 2})} for name in "ab"]
    assert hd.convert(pa.Table.from_pylist(rows)).dataset["chosen"][:] == hd.convert(rows).dataset["chosen"][:]


def test_after_clean_a_missing_picture_says_where_to_look(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    file = write_rows(tmp_path / "a.jsonl", [{"prompt": "<image>What?", "completion": "Black.", "image": "a.png"}])
    cleaned = hd.clean(file).save(tmp_path / "cleaned")
    with pytest.raises(hd.DataprepError, match="Set `media_root`.*after `clean`.*the original data's"):
        hd.convert(cleaned)
    assert hd.convert(cleaned, media_root=tmp_path).dataset[0]["images"][0].size == (8, 8)
