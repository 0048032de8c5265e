"""Try TRL's stock chat templates, and renew the table in tests/chat/stock_templates.md.

Usage: python scripts/render_templates.py [--shared]

The flag also tries each template on a sample of the shared tool chats, and prints the counts.
"""

import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import stock_templates as stock
from tests.support.files import ROOT

PAGE = ROOT / "tests" / "chat" / "stock_templates.md"
REFUSALS = {
    "raises": "The template raises an error",
    "hides calls": "It shows no calls",
    "no stop after a call": "It has no stop after a call",
}
HEADER = f"| Family | Templates | Stop tokens | {' | '.join(REFUSALS.values())} |\n|---|---:|---|---|---|---|\n"
SHARED_ROWS_A_FILE = 10


def family_of(name):
    return re.match(r"diffusion_gemma|deepseek|[a-z]+", name)[0]


def describe(outcomes):
    """Which chats a family's templates cannot take: a cell for each cause."""
    by_reason = defaultdict(set)
    counts = Counter()
    for of_template in outcomes:
        counts.update(set(of_template.values()))
        for kind, outcome in of_template.items():
            by_reason[outcome].add(kind)
    cells = []
    for outcome in REFUSALS:
        kinds = {"tool chats" if "tools" in stock.CHATS[kind] else f"{kind} chats" for kind in by_reason[outcome]}
        if by_reason[outcome] == {"parallel calls"}:
            kinds = {"parallel calls"}
        cells.append(f"{' and '.join(sorted(kinds)).capitalize()}, in {counts[outcome]}" if kinds else "")
    return " | ".join(cells)


def table(outcomes_by_name):
    families = defaultdict(list)
    for name in stock.STOCK:
        families[family_of(name)].append(name)
    lines = []
    for family, names in families.items():
        stops = dict.fromkeys(stop for name in names for stop in stock.stops_of(name))
        shown = " ".join("the end token" if stop == stock.EOS else f"`{stop}`".replace("|", "\\|") for stop in stops)
        lines.append(
            f"| {family} | {len(names)} | {shown} | {describe([outcomes_by_name[name] for name in names])} |\n"
        )
    return HEADER + "".join(lines)


def try_shared_chats():
    rows = stock.shared_tool_chats(SHARED_ROWS_A_FILE)
    counts = Counter()
    for name in stock.STOCK:
        for outcome in stock.shared_outcomes(name, rows):
            counts[outcome if outcome in stock.EXPLAINED else f"{name}: {outcome}"] += 1
    print(json.dumps(counts, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    if sys.argv[1:] == ["--shared"]:
        try_shared_chats()
    before = PAGE.read_text(encoding="utf-8").partition(HEADER)[0]
    PAGE.write_text(before + table({name: stock.outcomes(name) for name in stock.STOCK}), encoding="utf-8")
