"""`evaluate` on chats, with tiny models."""

import copy
import math
import random
import re

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import hf_dataprep as hd
from hf_dataprep.model.judging import share
from tests.model.chat_models import CHATML, chat_model, tool_chat
from tests.support.chats import byte_tokenizer, chat, random_chats, weighted
from tests.support.files import folder_bytes, write_rows
from tests.support.processes import command
from tests.support.tokenizers import tiny_mistral

TOOL_CHATS = [tool_chat(number) for number in range(12)]


@pytest.fixture(scope="module")
def pair():
    return chat_model()


def measure(pair, rows, **options):
    return hd.evaluate({"model": pair}, {"chats": rows}, **options)


def bits(pair, rows, **options):
    report = measure(pair, rows, **options).report
    return report["bits_per_byte"]["model"]["chats"] * report["texts"]["chats"]["bytes"]


def prompt_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


@torch.no_grad()
def plain_bits(model, tokenizer, rows):
    """One answer at a time, after the prompt that transformers makes, by transformers' own loss."""
    total = 0
    for row in rows:
        for number, message in enumerate(row["messages"]):
            if message["role"] == "assistant":
                prompt = prompt_ids(tokenizer, row["messages"][:number])
                answer = tokenizer.encode(message["content"] + "<|im_end|>")
                labels = torch.tensor([[-100] * len(prompt) + answer])
                total += model.eval()(torch.tensor([prompt + answer]), labels=labels).loss.item() * len(answer)
    return total / math.log(2)


def test_the_bits_are_those_of_the_answers_under_each_models_own_template(pair):
    rows = random_chats(12)
    other = chat_model(
        CHATML.replace("{{ message.role }}", "The {{ message.role }}").replace(">assistant", ">The assistant")
    )
    report = hd.evaluate({"one": pair, "other": other}, {"chats": rows}).report
    size = sum(len(message["content"].encode()) for row in rows for message in row["messages"][1::2])
    assert report["texts"]["chats"]["bytes"] == report["texts"]["chats"]["of_bytes"] == size
    for name, model in {"one": pair, "other": other}.items():
        assert report["bits_per_byte"][name]["chats"] == pytest.approx(plain_bits(*model, rows) / size, rel=1e-5)
    assert abs(report["differences"]["other"]["one"]["chats"]["bits_per_byte"]) > 0
    assert bits(other, rows, chat_template=CHATML) == pytest.approx(bits(pair, rows))


def test_the_bytes_owe_nothing_to_the_template_or_to_the_spelling_of_a_call(pair):
    respelled = copy.deepcopy(TOOL_CHATS)
    for number, row in enumerate(respelled):
        row["messages"][1]["tool_calls"][0]["function"]["arguments"] = {"b": 1.0, "a": number}
    mistral = (tiny_mistral(300), byte_tokenizer())
    texts = [
        measure(model, rows, chat_template="tools").report["texts"]["chats"]
        for model, rows in [(pair, TOOL_CHATS), (pair, respelled), (mistral, TOOL_CHATS)]
    ]
    expected = sum(len(f'add{{"a":{number},"b":1}}It is {number + 1}.') for number in range(12))
    assert [(text["bytes"], text["chats"]["calls"]) for text in texts] == [(expected, 12)] * 3


def test_garbage_in_any_part_of_a_call_gives_a_worse_figure():
    packs = hd.pack(TOOL_CHATS, chat_model()[1], 512, chat_template="tools")
    trained = hd.train_model(packs, chat_model(), steps=30, batch_size=2, learning_rate=0.02, precision="float32")
    texts = {
        "real": TOOL_CHATS,
        "tool": [tool_chat(number, name="qzx") for number in range(12)],
        "arguments": [tool_chat(number, arguments={"z": -7, "k": 9}) for number in range(12)],
    }
    figures = hd.evaluate({"trained": trained}, texts).report["bits_per_byte"]["trained"]
    assert min(figures["tool"], figures["arguments"]) > 1.1 * figures["real"]


def test_tool_chats_are_not_passed_over_for_a_template_without_tools(pair):
    with pytest.raises(hd.DataprepError, match='2 of the 2 chats with calls.*For model:.*chat_template="tools"'):
        measure(pair, random_chats(9) + TOOL_CHATS[:2])


def test_pairs_bad_rows_reasoning_and_unlearned_answers_are_handled_and_counted(pair):
    thought = chat("q3", "<think>Hmm.</think>\nthree")
    beside = chat("q4", "four")
    beside["messages"][1]["reasoning_content"] = "Hmm."
    rows = [
        {"prompt": "q1", "chosen": "one", "rejected": "not one"},
        chat("q2", "two", label=True),
        chat("q2", "not two", label=False),
        thought,
        beside,
        weighted(),
    ]
    result = measure(pair, rows)
    assert result.report["rows_left_out"] == {"labelled as bad": 1} and result.report["rows_out"] == 5
    text = result.report["texts"]["chats"]
    assert text["bytes"] == len("onetwothreefourright")
    assert text["chats"]["changed"] == {"rejected answer ignored": 1, "reasoning left out": 2}
    plain = [chat("q1", "one"), chat("q2", "two"), chat("q3", "three"), chat("q4", "four")]
    assert bits(pair, rows[:5]) == pytest.approx(plain_bits(*pair, plain), rel=1e-5)

    numbered = [chat("q", "good", label=1), chat("q", "bad", label=0)]
    with pytest.raises(hd.DataprepError, match="label_column"):
        measure(pair, numbered)
    assert measure(pair, numbered, label_column="label").report["texts"]["chats"]["bytes"] == len("good")


def test_every_model_gets_as_much_of_a_long_chat_as_the_shortest_context_takes(pair):
    short = chat_model(max_position_embeddings=60)
    rows = [chat("q", "one", "q", "two", "q" * 99, "three"), chat("q" * 99, "never"), chat("q", "whole")]
    report = hd.evaluate({"long": pair, "short": short}, {"chats": rows}).report
    assert report["rows_left_out"] == {"too long": 1}
    assert report["texts"]["chats"]["chats"]["changed"] == {"truncated": 1}
    expected = plain_bits(*pair, [chat("q", "one", "q", "two"), rows[2]]) / len("onetwowhole")
    assert [row["chats"] for row in report["bits_per_byte"].values()] == pytest.approx([expected] * 2, rel=1e-5)
    assert bits(pair, rows, max_length=60) == pytest.approx(expected * len("onetwowhole"), rel=1e-5)


def test_an_answer_that_a_template_shortens_is_measured_for_no_model(pair):
    lossy = chat_model(CHATML.replace("message.content", "message.content.replace('secret', '')"))
    rows = [chat("q", "one"), chat("q", "two"), chat("q", "a long answer with a secret")]
    report = hd.evaluate({"whole": pair, "lossy": lossy}, {"chats": rows}).report
    assert sum(report["rows_left_out"].values()) == 1 and report["texts"]["chats"]["bytes"] == 6


def test_a_source_with_both_is_measured_as_text_and_as_chats(pair):
    prose = [{"text": "Plain words."}]
    questions = [{"question": "Why?", "answer": "It is so for many good reasons."}]
    figures = measure(pair, prose + questions).report["bits_per_byte"]["model"]
    assert figures["chats"] * len("Plain words.") == pytest.approx(bits(pair, prose))
    assert figures["chats (chats)"] * len(questions[0]["answer"]) == pytest.approx(bits(pair, questions))
    assert measure(pair, [chat("q", "a")], text_columns="messages").report["texts"]["chats"]["chats"] is None


def test_the_sample_ignores_the_order_of_rows_and_is_bounded_by_long_prompts(pair):
    rows = [chat(f"{number} " * 100, "a") for number in range(10, 40)]
    sizes = {"max_bytes": 100, "window_bytes": 100}
    assert measure(pair, rows, **sizes).report["texts"]["chats"]["chats"]["count"] == 4
    assert bits(pair, rows, **sizes) == bits(pair, rows[::-1], **sizes) != bits(pair, rows, seed=1, **sizes)


@torch.no_grad()
def plain_answer(model, tokenizer, question, limit):
    """One token at a time, with no cache and no batch."""
    ids = prompt_ids(tokenizer, [{"role": "user", "content": question}])
    written = []
    for _ in range(min(limit, model.config.max_position_embeddings - len(ids))):
        token_id = int(model.eval()(torch.tensor([ids + written])).logits[0, -1].argmax())
        if token_id in (tokenizer.convert_tokens_to_ids("<|im_end|>"), model.generation_config.eos_token_id):
            return tokenizer.decode(written), True
        written.append(token_id)
    return tokenizer.decode(written), False


@pytest.mark.parametrize("has_learned_positions", [False, True])
def test_batched_answers_are_those_of_a_plain_greedy_loop(has_learned_positions):
    model, tokenizer = chat_model()
    if has_learned_positions:
        sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 40, "initializer_range": 0.5}
        model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), bos_token_id=0, **sizes, eos_token_id=0))
    rows = [chat(str(number) * number, "a" * (9 - number)) for number in range(1, 9)]
    first, _ = plain_answer(model, tokenizer, "1", 1)
    model.generation_config.update(eos_token_id=tokenizer.encode(first)[0], do_sample=True, repetition_penalty=9.0)
    result = measure((model, tokenizer), rows, generate=8, spare_tokens=12)
    assert len(result.answers) == 8 and model.generation_config.repetition_penalty == 9
    for one in result.answers:
        limit = len(tokenizer.encode(one["expected"])) + 1 + 12
        found = one["written"]["model"], one["verdicts"]["model"]["stops"]
        assert found == plain_answer(model, tokenizer, one["question"], limit)


def scripted(answer_for):
    """A model that writes what this gives for the number in the question, and for whether a result has come."""
    model, tokenizer = chat_model()

    def generate(input_ids, max_new_tokens, **_):
        prompts = tokenizer.batch_decode(input_ids)
        texts = [answer_for(int(re.search(r"(\d+)\+1", one)[1]), "<tool_response>" in one) for one in prompts]
        rows = [(tokenizer.encode(text) + [65] * max_new_tokens)[:max_new_tokens] for text in texts]
        return torch.cat([input_ids, torch.tensor(rows)], dim=1)

    model.generate = generate
    return model, tokenizer


def test_each_kind_of_mistake_is_told_apart():
    def call(name, arguments):
        return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'

    when_due = [
        call("add", '{"b": 1.0, "a": 0}'),
        call("add", '{"a": true, "b": 1}'),
        call("mul", '{"a": 2, "b": 1}'),
        call("add", '{"a": 3, "b": 1}') * 2,
        call("add", '{"a": 4, "b"'),
        "Six.",
    ]
    afterwards = ["Done.<|im_end|>"] * 3 + ["On and on", call("add", "{}") + "<|im_end|>", "<tool_call>{<|im_end|>"]
    model = scripted(lambda number, has_result: afterwards[number] if has_result else when_due[number] + "<|im_end|>")
    result = measure(model, random_chats(3) + TOOL_CHATS[:6], generate=12, chat_template="tools")
    counts = {key: (one["count"], one["of"]) for key, one in result.report["generation"]["model"]["chats"].items()}
    assert counts == {
        "stops": (11, 12),
        "calls_when_due": (4, 6),
        "no_call_when_none_is_due": (4, 6),
        "right_tool": (2, 6),
        "right_arguments": (1, 6),
    }
    assert re.search(r"Right tool and arguments +1/6 = 17% \(3% to 56%\)", str(result))  # as tables of Wilson's have it


def test_the_interval_holds_the_truth_though_a_chats_answers_are_alike():
    generator = random.Random(0)
    hits = 0
    for _ in range(500):
        chances = [generator.choice([0.05, 0.75]) for _ in range(20)]
        found = share([[generator.random() < chance for _ in range(5)] for chance in chances])
        hits += found["low"] <= 0.4 <= found["high"]
    assert 460 <= hits <= 490


def test_the_command_shows_the_answers_and_saves_no_word_of_them(pair, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for part in pair:
        part.save_pretrained("zebra-model")
    rows = [tool_chat(number, name="zebra", arguments={"zebra": "\x1b[2Jzebra"}) for number in range(3)]
    write_rows(tmp_path / "zebra.jsonl", rows)
    command("evaluate zebra-model --text zebra.jsonl --chat-template tools --generate 2 --spare-tokens 0 --out scores")
    printed = capsys.readouterr().out
    assert 'zebra{"zebra":' in printed and "Right tool" in printed and "\x1b" not in printed
    saved = folder_bytes(tmp_path / "scores")
    assert not [name for name, content in saved.items() if b"zebra" in content]
    assert "| Right tool | 0/1" in (tmp_path / "scores" / "README.md").read_text()


def test_refusals(pair):
    for model, rows, options, message in [
        (chat_model(template=None), [chat("q", "a")], {}, "model has no chat template.*`text_columns`"),
        (pair, [{"text": "words"}], {"generate": 1}, "for chats"),
        (pair, [chat("q")], {}, "no answer"),
        (pair, [chat("q", "a", label=False)], {}, "no text or answer"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            measure(model, rows, **options)
