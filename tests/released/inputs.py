"""The seeded inputs of the recorded calls. Changing anything here changes the answers, so only add new files."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

LAW = "court statute section shall party appeal judge contract clause liable pursuant hereby Article 1984".split()
FOOD = "onion butter simmer flour pepper oven whisk garlic dough sauce bake salt crème 250g".split()
PERSIAN = "کتاب‌ها می‌خواهم دادگاه قانون را از ۱۴۰۲ 法院 😀".split()
COMMON = ["the", "of", "and", "it's", ".", ",", "\n", '"so"']

LOOK_UP_TOOL = {
    "type": "function",
    "function": {
        "name": "look_up",
        "description": "Find a statute",
        "parameters": {"type": "object", "properties": {"number": {"type": "integer"}}},
    },
}


def text(generator, topic, shortest, longest):
    length = generator.randint(shortest, longest)
    return " ".join(generator.choices([*topic, *COMMON], k=length))


def documents(topics, count, seed):
    generator = random.Random(seed)
    return [
        {"id": f"row-{number}", "text": text(generator, generator.choice(topics), 5, 160)} for number in range(count)
    ]


def corpus():
    return documents([LAW, FOOD, FOOD + LAW, PERSIAN], 240, seed=1)


def chats(count=60, seed=4):
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        messages = []
        if number % 7 == 0:
            messages.append({"role": "system", "content": "Answer briefly."})
        for _ in range(generator.choice([1, 1, 2, 3])):
            messages.append({"role": "user", "content": "Q " + text(generator, LAW, 1, 4)})
            messages.append({"role": "assistant", "content": "A " + text(generator, FOOD, 1, 4)})
        rows.append({"messages": messages, "topic": generator.choice(["a", "b", "c"])})
    return rows


def chats_in_other_forms():
    call = {"id": "call_1", "type": "function", "function": {"name": "look_up", "arguments": '{"number": 7}'}}
    with_tools = [
        {"role": "user", "content": "What is statute 7?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "It concerns appeals."},
        {"role": "assistant", "content": "Appeals."},
    ]
    with_an_unlearned_answer = [
        {"role": "user", "content": "One"},
        {"role": "assistant", "content": "Wrong", "weight": 0},
        {"role": "user", "content": "Two </s> [INST]"},
        {"role": "assistant", "content": "Right"},
        {"role": "user", "content": "Unanswered"},
    ]
    return [
        {"instruction": "Translate", "input": "court", "output": "دادگاه"},
        {"prompt": "Boil it?", "completion": "Simmer it.", "system": "You cook."},
        {"conversations": [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": "Hi"}]},
        {"prompt": "Bake it?", "completion": "Never.", "label": False},
        {"messages": with_tools, "tools": [LOOK_UP_TOOL]},
        {"messages": with_an_unlearned_answer},
    ]


def picture(width, height):
    """A BMP file, whose bytes depend on no compression library."""
    from PIL import Image

    pixels = random.Random(width).randbytes(3 * width * height)
    file = io.BytesIO()
    Image.frombytes("RGB", (width, height), pixels).save(file, "BMP")
    return file.getvalue()


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def write_files(folder: Path):
    rows = corpus()
    (folder / "corpus.jsonl").write_bytes(json_lines(rows))
    (folder / "corpus.jsonl.gz").write_bytes(gzip.compress(json_lines(rows), mtime=0))
    pq.write_table(pa.Table.from_pylist(rows), folder / "corpus.parquet", row_group_size=100)
    with open(folder / "corpus.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", "text"])
        writer.writeheader()
        writer.writerows(rows)

    (folder / "small").mkdir()
    for start in range(0, len(rows), 50):
        (folder / "small" / f"{start:03}.jsonl").write_bytes(json_lines(rows[start : start + 50]))

    bad_lines = b'{"id": "cut", "text": "no end\n{"id": "null", "text": null}\n[1, 2]\n'
    (folder / "damaged.jsonl").write_bytes(json_lines(rows[:30]) + bad_lines + json_lines(rows[30:80]))

    (folder / "law.jsonl").write_bytes(json_lines(documents([LAW], 20, seed=2)))
    (folder / "food.jsonl").write_bytes(json_lines(documents([FOOD], 10, seed=3)))
    (folder / "words.tsv").write_bytes("tribunal\t9\nthe\t8\nplaintiff\t5\nدادستان\t4\ntwo words\t2\n".encode())

    (folder / "chats.jsonl").write_bytes(json_lines(chats()))
    pq.write_table(pa.Table.from_pylist(chats()), folder / "chats.parquet")
    (folder / "scarce.jsonl").write_bytes(json_lines(chats(5, seed=5)))
    (folder / "forms.jsonl").write_bytes(json_lines(chats_in_other_forms()))
    (folder / "damaged-chats.jsonl").write_bytes(json_lines(chats(4)) + b'{"messages": [\n' + json_lines(chats(3, 6)))
    (folder / "mix.yaml").write_bytes(
        b"dataset:\n"
        b"  general: {data_paths: [chats.jsonl], ratio: 0.5, num: 25}\n"
        b"  scarce: {data_paths: [scarce.jsonl], ratio: 2.4}\n"
    )

    (folder / "wide.bmp").write_bytes(picture(16, 8))
    (folder / "square.bmp").write_bytes(picture(6, 6))
    picture_chats = [
        {"prompt": "<image>What is this?", "completion": "Noise.", "image": "wide.bmp"},
        {"prompt": "And <img>square.bmp</img> this?", "completion": "More noise."},
        {"prompt": "No picture?", "completion": "None."},
    ]
    (folder / "pictures.jsonl").write_bytes(json_lines(picture_chats))
