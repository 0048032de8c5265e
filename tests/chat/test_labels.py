"""What is learned under a Jinja template, the options that change it, and the check that watches it."""

import json
import random

import pytest
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.chat.jinja import encoding, template
from hf_dataprep.chat.jinja.rendering import Span
from hf_dataprep.chat.jinja.template import Outline
from tests.support import stock_templates as stock
from tests.support.chats import byte_tokenizer, chat, encode
from tests.support.files import write_rows
from tests.support.processes import command
from tests.support.stock_templates import CHATS, EOS, answer, apply, call, pack, result, user
from tests.support.tokenizers import from_hub


def learned_texts(source, row, **options):
    [packed] = pack(source, [row], **options)
    assert packed.skip_reason is None
    return [text for is_learned, text in packed.runs if is_learned]


def changes(source, row, **options):
    source = stock.TEMPLATES.get(source, source)
    return list(hd.pack([row], stock.tokenizer(), chat_template=source, **options).report["rows_changed"])


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("gptoss", "one turn", ["<|channel|>final<|message|>Answer1.<|return|>"]),
        ("phi3", "reasoning", ["Answer1.<|end|>", "Answer2.<|end|>"]),
        ("glm4moe", "one turn", ["\n<think></think>\nAnswer1.<|user|>"]),
        ("cohere2", "one turn", ["Answer1.<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"]),
        ("idefics3", "one turn", [" Answer1.<end_of_utterance>"]),
        (
            "olmo3_instruct",
            "tool",
            ['<function_calls>tool1(city="Place1")</function_calls><|im_end|>', "Answer1.<|im_end|>", f"Answer2.{EOS}"],
        ),
    ],
)
def test_what_is_learned(name, kind, expected):
    assert learned_texts(name, CHATS[kind]) == expected


@pytest.mark.parametrize("name", ["gemma4_v10", "gemma4_v10_training", "qwen3_5_think", "glm5"])
def test_templates_that_rearrange_a_chat(name):
    assert set(stock.outcomes(name).values()) == {"packed"}


def test_a_call_ends_in_the_token_that_hands_over_to_the_tool():
    assert learned_texts("glm4moe", CHATS["ends in a call"])[0].endswith("</tool_call><|observation|>")


# None of these is like a stock template.
TURNS = "{% for m in messages %}BODY{% endfor %}{% if add_generation_prompt %}PROMPT{% endif %}"
AWKWARD = {
    "plain text": ("### {{ m.role }}:\n{{ m.content }}\n\n", "### assistant:\n", ["A1", f"A2\n\n{EOS}"]),
    "JSON": (
        "{{ m.role }}={{ m.content | tojson }}<|eot|>",
        "assistant=",
        ['"A1"<|eot|>', '"A2"<|eot|>'],
    ),
    "numbered turns": (
        "{{ loop.index }}:{{ m.content }}<|eot|>",
        "{{ messages | length + 1 }}:",
        ["A1<|eot|>", "A2<|eot|>"],
    ),
    "a reminder before each question": (
        "{% if m.role == 'user' %}Be brief.<|eot|>{% endif %}<|start|>{{ m.content }}<|eot|>",
        "<|start|>",
        ["A1<|eot|>", "A2<|eot|>"],
    ),
    "an unlearned answer in tags": (
        "{% if loop.last %}{% generation %}{{ m.content }}{% endgeneration %}"
        "{% else %}{{ m.content }}{% endif %}<|eot|>",
        "",
        ["A2<|eot|>"],
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_templates_that_nobody_ships(name):
    body, prompt, expected = AWKWARD[name]
    source = TURNS.replace("BODY", body).replace("PROMPT", prompt)
    assert learned_texts(source, chat("Q1", "A1", "Q2", "A2")) == expected


def test_a_message_that_quotes_another_or_the_template_is_not_mistaken_for_it():
    row = chat("assistant\nyes", "user\nassistant\nyes", "yes", "yes", system="yes")
    row["messages"][2]["name"] = "someone"  # so that no outline applies
    assert learned_texts("qwen2_5", row) == ["user\nassistant\nyes<|im_end|>", "yes<|im_end|>"]


def test_the_user_s_own_forms_reach_the_template():
    tool = {"type": "function", "function": {"name": "tool1", "strict": True, "return": {"type": "string"}}}
    own_call = call(1)
    own_call["tool_calls"][0]["id"] = "call_1"
    parts = {"role": "user", "content": [{"type": "text", "text": "ab"}, {"type": "text", "text": "cd"}]}
    messages = [
        {"role": "developer", "content": "Rule1."},
        parts,
        own_call,
        result(1) | {"tool_call_id": "call_1"},
        answer(1),
    ]
    shows_all = "{{ tools | tojson }}" + TURNS.replace(
        "BODY",
        "{{ m | tojson(sort_keys=true) if m.role != 'user' else m.content | join('+', 'text') }}<|eot|>",
    ).replace("PROMPT", "")
    [packed] = pack(shows_all, [{"messages": messages, "tools": [tool]}])
    assert packed.ids == stock.tokenizer().apply_chat_template(messages, [tool], chat_template=shows_all)["input_ids"]
    assert "\nabcd<|im_end|>" in pack("qwen2_5", [{"messages": [parts, answer(1)]}])[0].shown


@pytest.mark.parametrize("name", ["deepseekv3", "qwen2_5", "gptoss"])
def test_each_template_gets_the_form_of_arguments_and_of_no_content_that_it_takes(name):
    rows = []
    for arguments in ({"city": "Place1"}, '{"city": "Place1"}'):
        for content in (None, ""):
            one = call(1, content=content)
            one["tool_calls"][0]["function"]["arguments"] = arguments
            rows.append({"messages": [user(1), one, result(1), answer(1)]})
    texts = {packed.shown for packed in pack(name, rows)}
    assert len(texts) == 1 and '{"city": "Place1"}' in texts.pop()


@pytest.mark.parametrize("name", ["idefics3", "smolvlm", "llava_next"])
def test_text_and_typed_parts_give_the_same_text(name):
    parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in (user(1), answer(1))]
    ids = [packed.ids for row in (parts, [user(1), answer(1)]) for packed in pack(name, [{"messages": row}])]
    assert ids == [apply(name, parts)["input_ids"]] * 2


def test_what_a_template_drops_is_counted():
    assert changes("qwen3", CHATS["reasoning in the text"]) == [
        "reasoning dropped, as the template has no place for it"
    ]
    assert changes("gptoss", CHATS["parallel calls"]) == ["tool call dropped by the template"]
    assert changes("qwen3", CHATS["parallel calls"]) == changes("llama3_1", CHATS["tool"]) == []
    assert changes("{{ messages[-1].content }}<|eot|>", chat("Q1", "A1")) == ["user's text dropped by the template"]
    only_reasoning = {"messages": [user(1), answer(1, content="", reasoning_content="Thought1.")]}
    assert [pack(name, [only_reasoning])[0].skip_reason for name in ("qwen3", "smollm2")] == [None, "empty answer"]


BREAKAGES = {
    "one span over everything": lambda spans: [[Span(spans[0][0].start, spans[-1][-1].end)], *[[]] * (len(spans) - 1)],
    "an answer is missed": lambda spans: [[], *spans[1:]],
    "no stop": lambda spans: [[Span(start, end - len("<|im_end|>"))] for [(start, end)] in spans],
    "a late start": lambda spans: [[Span(start + 2, end)] for [(start, end)] in spans],
    "from the very start": lambda spans: [[Span(0, spans[0][0].end)], *spans[1:]],
}


@pytest.mark.parametrize("kind", ["system", "tool"])
@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_check_catches_a_broken_method(breakage, kind, monkeypatch, tmp_path):
    find = template.JinjaTemplate._find_answers
    monkeypatch.setattr(template.JinjaTemplate, "_find_answers", lambda *given: BREAKAGES[breakage](find(*given)))
    file = write_rows(tmp_path / "chats.jsonl", [CHATS[kind]])
    with pytest.raises(hd.DataprepError, match="chats.jsonl, line 1: (wrong labels|tool calls without|empty answer)"):
        hd.pack(file, stock.tokenizer(), chat_template=stock.TEMPLATES["qwen2_5"])


def awkward_chats(count):
    generator = random.Random(0)
    words = [
        "the",
        " ",
        "\n",
        "\n\n",
        "é",
        "e\u0301",
        "😀",
        "<think>",
        "</think>",
        "<|im_end|>",
        "assistant:",
        "a",
        '"',
    ]

    def text():
        return "".join(generator.choices(words, k=generator.randint(0, 4))) + generator.choice(["x", "x ", "x\n"])

    return [chat(*(text() for _ in range(generator.choice([2, 4])))) for _ in range(count)]


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "glm5", "llava_next"])
def test_the_quick_ways_agree_with_the_plain_ones(name, monkeypatch):
    rows = awkward_chats(150)
    outlined = []
    answers_in = Outline.answers_in
    monkeypatch.setattr(Outline, "answers_in", lambda *given: outlined.append(answers_in(*given)) or outlined[-1])
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "_signed", None)  # so that the tokenizer cannot take over
        quick = pack(name, rows)
    monkeypatch.setattr(Outline, "answers_in", lambda *_: None)
    monkeypatch.setattr(encoding, "_stretch_encoder", lambda *_: None)
    assert quick == pack(name, rows)
    assert sum(map(bool, outlined)) > 40 and [packed.skip_reason for packed in quick] == [None] * 150


def test_a_real_tokenizer_that_normalises_or_drops_bytes_gives_its_own_ids():
    tokenizer = AutoTokenizer.from_pretrained(from_hub("HuggingFaceTB/SmolLM2-135M-Instruct"))
    rows = [chat("12 e\u0301", "\x04 \x16 so 345"), chat("q", "\n\n1. a  b")]
    expected = [tokenizer.apply_chat_template(row["messages"])["input_ids"] for row in rows]
    assert [row["input_ids"] for row in encode(rows, tokenizer)] == expected


@pytest.mark.parametrize(
    "attack", ["''.__class__", "messages.append(1)", "'{0.__class__}'.format(1).x.y", "namespace().__init__.x"]
)
def test_a_template_stays_in_its_sandbox(attack):
    [packed] = pack(f"{{{{ ({attack}).y }}}}", [CHATS["one turn"]])
    assert packed.skip_reason == "refused by the chat template"


class TestOptions:
    def test_template_arguments_come_from_the_job_and_a_row_overrides_them(self):
        source = "{{ tone }}" + stock.TEMPLATES["smollm2"]
        rows = [chat("q", "a"), chat("q", "a", chat_template_kwargs={"tone": "own"})]
        assert [one.shown[:3] for one in pack(source, rows, chat_template_kwargs={"tone": "job"})] == ["job", "own"]
        row = CHATS["one turn"] | {"chat_template_kwargs": {"enable_thinking": False}}
        assert learned_texts("qwen3", row) == ["Answer1.<|im_end|>"] != learned_texts("qwen3", CHATS["one turn"])

    @pytest.mark.parametrize("source", ["qwen2_5", "qwen2_5_training"])
    def test_learn(self, source):
        row = CHATS["tool"]
        assert [text.strip() for text in learned_texts(source, row, learn="last")] == ["Answer2.<|im_end|>"]
        assert pack(source, [row], learn="all")[0].is_learned[1:].count(False) == 0

    def test_learn_and_allowed_special_hold_for_mistral_too(self):
        tokenizer = byte_tokenizer()
        row = chat("q", "a", "q", "<pad>")
        [last] = encode([row], tokenizer, learn="last", allowed_special="<pad>")
        assert [label for label in last["labels"] if label != -100] == [tokenizer.pad_token_id, tokenizer.eos_token_id]
        [everything] = encode([row], tokenizer, learn="all")
        assert everything["labels"] == [-100, *everything["input_ids"][1:]]
        assert tokenizer.pad_token_id not in everything["input_ids"]
        with pytest.raises(hd.DataprepError, match="tone"):
            encode([row], tokenizer, chat_template_kwargs={"tone": "job"})

    def test_special_tokens_in_text_are_counted_or_allowed(self):
        row = chat("q", "<|start|>4<|end|>")
        token = stock.tokenizer().convert_tokens_to_ids("<|start|>")
        assert token not in pack("smollm2", [row])[0].ids and "spelled out" in changes("smollm2", row)[0]
        for allowed in (["<|start|>", "<|end|>"], "all"):
            assert (
                pack("smollm2", [row], allowed_special=allowed)[0].ids == apply("smollm2", row["messages"])["input_ids"]
            )
            assert changes("smollm2", row, allowed_special=allowed) == []

    def test_flags_and_a_recipe(self, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        byte_tokenizer().save_pretrained("tokenizer")
        write_rows(tmp_path / "chats.jsonl", [chat("q", "a", "r", "b")])
        (tmp_path / "own.jinja").write_text(
            TURNS.replace("BODY", "{{ sign }}{{ m.content }}</s>").replace("PROMPT", "{{ sign }}")
        )
        flags = """--chat-template own.jinja --chat-template-kwargs '{"sign": "#"}' --learn last"""
        command(f"pack chats.jsonl --tokenizer tokenizer {flags} --show 1")
        assert "#q</s>#a</s>#r</s>#⟦b</s>⟧" in capsys.readouterr().out

        step = {"command": "pack", "data": "chats.jsonl", "tokenizer": "tokenizer", "chat-template": "own.jinja"}
        (tmp_path / "r.yaml").write_text(json.dumps({"steps": {"a": step | {"chat-template-kwargs": {"sign": "#"}}}}))
        digests = []
        for _ in range(2):
            command("run r.yaml")
            options = json.loads((tmp_path / "r-output" / "a" / "report.json").read_text())["options"]
            digests.append(options["chat_template_digest"])
            (tmp_path / "own.jinja").write_text("!" + (tmp_path / "own.jinja").read_text())
        assert options["chat_template_kwargs"] == {"sign": "#"} and digests[0] != digests[1]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"chat_template": "absent.jinja"}, "absent.jinja"),
            ({"chat_template": "{% if %}"}, "The chat template, line 1"),
            ({"chat_template": "{{ 1 }}", "template": "v3"}, "either"),
            ({"chat_template_kwargs": "thinking=no"}, "must be a JSON object"),
            ({"chat_template": "{{ 1 }}", "chat_template_kwargs": {"messages": []}}, "cannot set messages"),
            ({"allowed_special": ["<pda>"]}, "Did you mean '<pad>'"),
        ],
    )
    def test_bad_options(self, options, message):
        with pytest.raises(hd.DataprepError, match=message):
            hd.ChatEncoder(byte_tokenizer(), **options)
