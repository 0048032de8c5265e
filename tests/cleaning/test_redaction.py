import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.cleaning.personal import find_personal
from hf_dataprep.cleaning.redaction import redact_texts
from tests.support.crawls import prose
from tests.support.credentials import private_key, tokens
from tests.support.files import folder_bytes, write_rows

MAIL = "ann.lee@clinic.example"
CARD = "4111111111111111"
TOKEN = tokens()["a GitHub token"]

AROUND_A_KEY = [
    "?key=KEY!&q=1",
    "Authorization: Token KEY!",
    "authorization: bearer KEY!",
    "login(key='KEY!')",
    "run --token KEY!",
    "<apiKey>KEY!</apiKey>",
    "'api_key' => 'KEY!'",
    "**API Key**: `KEY!`",
    "**API key:** KEY!",
    "os.environ['COHERE_API_KEY'] = 'KEY!'",
    'api_key: str = "KEY!"',
    "client_secret:\tKEY!",
]

# Each value stands between bars.
PERSONAL = {
    "EMAIL": [
        f"Write to |{MAIL}|.",
        "请发到|li@mail.example|谢谢",
        r"Hi\n|o'neil+x@a.co.uk|",
        "?to=|a%40b.org|&x=1",
        "|a@b.com|(work)",
        "_Ask |a@b.org|_",
        "mail/|a@b.com|.txt",
    ],
    "PHONE": [
        "Try |(415) 555-0132| today",
        "|+44 20 7946 0958|",
        "Call |415-555-0132| 24 hours a day",
        "Tel.: |030 / 1234567|",
        "Au |01 84 17 61 18|.",
        "我的电话|13812345678|。",
        "تلفن: |۰۲۱-۲۸۴۲۲۹۱۰|",
        "Fax |345-899-3560x4587|",
        "Ann Lee, |415 555 0132|, Acme",
        "M: |0412 345 678|",
        "请联系|13812345678|",
        "|138-1234-5678|",
        "|8 (916) 123-45-67|",
        "|(11) 98765-4321|",
        "|0171/2345678|",
        "|0044 20 7946 0958|",
        '{"from_number": "|4155550199|"}',
    ],
    "CARD": ["|4111 1111 1111 1111| 12/27", f"It is |{CARD}|.", "|3782 822463 10005|", "My card |30436162440986|"],
    "BANK_ACCOUNT": ["Pay |DE89 3704 0044 0532 0130 00| by May", "|BE68539007547034| then", "Account no. |12345678|"],
    "SSN": ["Mine is |078-05-1120|.", "SSN: |078051120|"],
    "IP": ["From |203.0.113.7|:8080", "|2001:db8:85a3::8a2e:370:7334|", "DNS |8.8.4.4|"],
    "SECRET": [
        *(f"KEY=|{token}|" for token in tokens().values()),
        f"Here:\n|{private_key()}|\nThanks",
        "key = '|" + private_key("\\n") + "|'",
        f"|{private_key().rpartition(chr(10))[0]}|\n\nIt ends there.",
        "1\t|" + private_key("\n    12\t") + "|",
        '{"password": "|' + "a9(B7$;" + 'f}G|"}',
        "Authorization: Bearer |" + "aB3x" * 8 + "|",
        "postgres://app:|" + "s3cr" + "etpw|@db.example/x",
        "api_key = '|" + "a1b2c3d4" * 3 + "|'",
        *(around.replace("KEY!", "|" + "a1b2c3d4" * 4 + "|") for around in AROUND_A_KEY),
        "MISTRAL_KEY=|" + "aPxMSCJkQQjjkeSX" * 2 + "|",
        '{"password": "|' + "Sun" + 'shine!|"}',
        "DB_PASS=|" + "xk29" + "dja0s|",
    ],
}
IMPERSONAL = [
    "Call me on 2024-01-15 10:30, or on 15.01.2024, about order 1234567890.",
    "From 1999-2004 it cost $1234567, 1 000 000 or 3.14159265358979. 120 + 45678901234 is more.",
    "ISBN 978-3-16-148410-0, version 4.52.1.103, section 3.2.1.4, on 127.0.0.1 and 255.255.255.0",
    "1999 2000 2001 2002 and the id 4111111111111111, at 1700000000000",
    "logo@2x.png, git@github.com:a/b.git, x[1::2], a @ b.T, @user.name",
    "token = tokenizer.eos_token_id; password = get_password(); api_key = YOUR_API_KEY; hf_" + "x" * 34,
    "The token AutoModelForSequenceClassification, a@b.dot(c), and PRIMARY_KEY = 'customer_identifier'",
    '{"password": "Password", "pwd": "/home/ann"}',
    "The iPhone 1234567 and the item credit_card_7815826, by a Smartphone: 9999999999",
    private_key().partition("\n")[0] + " starts such a file.",
]


def redacted(row, **options):
    (kept,) = hd.clean([row], redact=True, **options).dataset
    return kept


@pytest.mark.parametrize(("name", "marked"), [(name, one) for name in PERSONAL for one in PERSONAL[name]])
def test_a_value_gives_way_to_its_placeholder(name, marked):
    before, value, after = marked.split("|")
    assert redact_texts([before + value + after]) == [f"{before}<{name}_1>{after}"]


@pytest.mark.parametrize("text", IMPERSONAL)
def test_other_numbers_and_words_stay(text):
    assert find_personal(text) == []


def test_one_value_has_one_placeholder_in_every_column():
    row = {
        "text": f"{MAIL} or bo@b.example; {MAIL.upper()}. Call +1 415 555 0132, not 212-555-0132. 4155550132 works.",
        "url": f"https://a.example/user_4155550132?mail={MAIL.replace('@', '%40')}",
        "meta": {"seen": ["bo@b.example", "cy@c.example"], "number": 4155550132, "year": 2024},
    }
    assert redacted(row) == {
        "text": "<EMAIL_1> or <EMAIL_2>; <EMAIL_1>. Call <PHONE_1>, not <PHONE_2>. <PHONE_1> works.",
        "url": "https://a.example/user_<PHONE_1>?mail=<EMAIL_1>",
        "meta": {"seen": ["<EMAIL_2>", "<EMAIL_3>"], "number": "<PHONE_1>", "year": 2024},
    }


def test_what_only_stands_beside_a_value_or_looks_like_one_stays():
    text = "1. 415-555-0132\nRoom 12 (415) 555-0132\nOur postgres is at postgres://app:" + "postgres@db"
    picture = "data:image/png;base64,AA/GB82WEST12345698765432/AA"
    tools = [{"name": "find", "description": "Such as me@example.com. Ask bo@b.example."}]
    assert redacted({"text": text, "picture": picture, "tools": tools}) == {
        "text": "1. <PHONE_1>\nRoom 12 <PHONE_1>\nOur postgres is at postgres://app:<SECRET_1>@db",
        "picture": picture,
        "tools": [{"name": "find", "description": "Such as me@example.com. Ask <EMAIL_1>."}],
    }


def test_a_column_of_numbers_widens_and_the_others_keep_their_types():
    table = pa.table({"text": ["One row.", "Another."], "phone": [4155550132, 7], "n": pa.array([1, 2], "i1")})
    result = hd.clean(table, redact=True)
    assert result.dataset["phone"][:] == ["<PHONE_1>", 7]
    assert result.dataset.data.schema.field("n").type == pa.int8()


def test_every_form_of_chat_is_redacted_with_its_calls_and_results():
    def forms(mail, card):
        arguments = {"email": mail, "cardNumber": card, "count": 2}
        question = f"I am {mail}, and pay with {card}."
        result = json.dumps({"log": json.dumps({mail: f"line\n{mail}"})})
        called = json.dumps({"name": "pay", "arguments": arguments})

        def messages(given):
            call = {"type": "function", "function": {"name": "pay", "arguments": given}}
            answers = [{"role": "tool", "content": result}, {"role": "assistant", "content": "Paid."}]
            return [{"role": "user", "content": question}, {"role": "assistant", "tool_calls": [call]}, *answers]

        turns = {"human": question, "function_call": called, "observation": result, "gpt": "Paid."}
        return [
            {"messages": messages(arguments)},
            {"messages": messages(json.dumps(arguments))},
            {"conversations": [{"from": role, "value": value} for role, value in turns.items()]},
            {"instruction": question, "output": f"<tool_call>\n{called}\n</tool_call>"},
            {"prompt": "Who am I?", "chosen": "I cannot say.", "rejected": question},
        ]

    for given, expected in zip(forms(MAIL, int(CARD)), forms("<EMAIL_1>", "<CARD_1>"), strict=True):
        assert redacted(given) == expected


def test_json_stays_valid_however_it_is_nested_and_escaped():
    rng = random.Random(0)
    values = [MAIL, TOKEN, private_key(), "+44 20 7946 0958", CARD]

    def nested(depth):
        if not depth:
            noise = rng.choices(["\n", "\t", '"', "é ", "😀", " \\ ", "{", "["], k=4)
            return int(CARD) if rng.random() < 0.2 else "".join([*noise[:2], rng.choice(values), *noise[2:]])
        inner = {"a": nested(depth - 1), "b": [1.5, nested(depth - 1)]}
        return json.dumps(inner, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))

    def leaves(value, depth):
        if not depth:
            return [value]
        inner = json.loads(value)
        assert inner["b"][0] == 1.5
        return leaves(inner["a"], depth - 1) + leaves(inner["b"][1], depth - 1)

    for depth in [1, 2, 3] * 15:
        (text,) = redact_texts([nested(depth).replace("@", rng.choice(["@", "@", "\\u0040"]) if depth == 1 else "@")])
        for leaf in leaves(text, depth):
            assert leaf.count(">") == 1 and not any(value[-12:] in leaf for value in values)


def test_rows_are_judged_before_they_are_redacted():
    rows = [{"text": f"Write to {name}@a.example"} for name in ("ann", "bo", "ann")]
    question = "Which clerk reads the mail that is sent to cy@a.example on the first day of each month?"
    result = hd.clean([*rows, {"text": question}], redact=True, exclude=[{"text": question}])
    assert result.dataset["text"][:] == ["Write to <EMAIL_1>"] * 2
    assert result.report["redacted"] == {"e-mail address": 2}
    assert "Values redacted: e-mail address 2. Names are not looked for." in str(result)


def test_a_value_is_hidden_on_both_sides_of_a_cut():
    first, second = prose(2)
    row = {"text": f"{MAIL} {first}\n{private_key()}\n{second} bo@b.example {MAIL}", "by": "bo@b.example"}
    result = hd.clean([row], redact=True, passage_length=150)
    text = "".join(result.dataset["text"])
    assert text.count("<SECRET_1>") > 1
    assert text.replace("<SECRET_1>", "") == f"<EMAIL_1> {first}\n\n{second} <EMAIL_2> <EMAIL_1>"
    assert set(result.dataset["by"]) == {"<EMAIL_2>"}


def test_the_saved_folder_holds_no_value_and_says_what_was_not_looked_for(tmp_path):
    files = folder_bytes(hd.clean([{"text": f"Ann is {MAIL}"}], redact=True).save(tmp_path / "out"))
    assert not any(MAIL.encode() in content for content in files.values())
    assert b"Names and postal addresses were not looked for" in files["README.md"]
    assert hd.clean([{"text": MAIL}]).dataset["text"][:] == [MAIL]


def test_an_address_in_the_name_of_a_file_is_saved_nowhere(tmp_path):
    (tmp_path / "mail").mkdir()
    for name in ("ann@clinic.org", "bo@clinic.org"):
        (tmp_path / "mail" / f"{name}.txt").write_text(f"A note for {name[:2]}.")
    folder = hd.clean(tmp_path / "mail", redact=True).save(tmp_path / "out")
    tables = [pq.read_table(path).to_pylist() for path in [*folder.glob("*/*.parquet"), *folder.glob("*/*.pq")]]
    saved = str(tables) + (folder / "report.json").read_text() + (folder / "README.md").read_text()
    assert "<EMAIL_1>.txt" in saved and "clinic" not in saved


@pytest.mark.parametrize("is_converted", [False, True])
def test_files_that_are_named_after_addresses_stay_different_sources(is_converted, tmp_path):
    (tmp_path / "mail").mkdir()
    for number, text in enumerate(prose(10)):
        (tmp_path / "mail" / f"user{number}@clinic.org.txt").write_text(text)
    data = hd.convert(tmp_path / "mail") if is_converted else tmp_path / "mail"
    result = hd.clean(data, redact=True, passage_length=300)
    sources = list(dict.fromkeys(result.dataset["source"]))
    assert sources == ["<EMAIL_1>.txt", *(f"<EMAIL_1>~{number}.txt" for number in range(2, 11))]
    assert is_converted or [entry["name"] for entry in result.report["inputs"]] == [f"mail/{one}" for one in sources]

    parts = hd.split(result.save(tmp_path / "out"), test_share=0.2, by="source")
    assert len(set(parts.test["source"])) == 2
    assert set(parts.test["source"]).isdisjoint(parts.dataset["source"])


def test_a_document_has_one_name_whatever_else_its_rows_hold(small_blocks, tmp_path):
    texts = prose(40)
    rows = [
        {"text": f"{text} {MAIL}" if number % 2 else text, "document": f"user{number // 4}@clinic.org"}
        for number, text in enumerate(texts)
    ]
    result = hd.clean(write_rows(tmp_path / "rows.jsonl", [rows[0], *rows]), redact=True)
    for names in (result.dataset["document"][:], result.origins["document"][:]):
        assert [names.index(name) for name in names] == [number // 4 * 4 for number in range(40)]
    assert "clinic" not in str(result.dataset["document"][:])


def test_text_in_a_column_called_source_is_not_numbered():
    rows = [{"text": text, "source": f"Write to user{number}@a.example"} for number, text in enumerate(prose(2))]
    assert hd.clean(rows, redact=True).dataset["source"][:] == ["Write to <EMAIL_1>"] * 2


def test_a_number_in_a_files_name_is_saved_nowhere_if_its_text_shows_it_to_be_personal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so that the input's name is longer than the row's source
    (tmp_path / "calls").mkdir()
    (tmp_path / "calls" / "4155550132.md").write_text("Please call 415-555-0132 on Monday.")
    folder = hd.clean(tmp_path / "calls", redact=True).save(tmp_path / "out")
    tables = [pq.read_table(path).to_pylist() for path in [*folder.glob("*/*.parquet"), *folder.glob("*/*.pq")]]
    saved = str(tables) + (folder / "report.json").read_text() + (folder / "README.md").read_text()
    assert "<PHONE_1>.md" in saved and "4155550132" not in saved
