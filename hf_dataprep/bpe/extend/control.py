"""The control text that is used when none is given: a page of everyday English, and Python's own manual and code."""

import inspect
from functools import cache
from importlib import import_module

_MODULES = ("calendar", "heapq", "textwrap")

EVERYDAY_PAGE = '''\
The town council met on Tuesday evening to discuss the budget for the coming year. Members agreed to repair the old
bridge, hire two more teachers, and keep the library open until 9 p.m. on weekdays. "We can't do everything at once,"
the mayor said, "but this is a start." The plan will cost about $4.2 million, or 3% more than in 2023.

Water expands when it freezes, which is why ice floats and why pipes burst in winter. Researchers measured the
temperature of 148 lakes over twenty years and found that most of them now thaw earlier in spring. Their results,
published last month, suggest that fish and other animals are already changing where they live and what they eat.

She put down her coffee, looked out of the window, and wondered whether the train would be late again. It had rained
all night. Somewhere below, a neighbour was calling his dog; a child laughed, a door closed, and then the street was
quiet. There was still time to write the letter, if only she knew how to begin.

Could you explain how compound interest works? Of course! If you save 1,000 dollars at 5 percent, you'll have 1,050
after one year and 1,102.50 after two, because the second year's interest is paid on the first year's as well.

To install the program, download the latest version from https://example.com/downloads and follow these steps:

1. Open a terminal and change to the project's directory.
2. Run the tests (they should take less than a minute).
3. Report any problems, including the full error message.

def average(values):
    """Return the mean of a list of numbers."""
    if not values:
        raise ValueError("the list is empty")
    return sum(values) / len(values)

for (let i = 0; i < items.length; i++) { console.log(items[i].name); }
SELECT name, COUNT(*) FROM orders WHERE total >= 100 GROUP BY name;
'''


@cache
def control_documents() -> tuple[str, ...]:
    """About half a megabyte, which differs a little between versions of Python. The everyday page comes first."""
    from pydoc_data.topics import topics

    # Some topics repeat others, paragraph for paragraph.
    seen: set[str] = set()
    manual = []
    for topic in topics.values():
        paragraphs = [paragraph for paragraph in topic.split("\n\n") if paragraph not in seen]
        seen.update(paragraphs)
        manual.append("\n\n".join(map(_unwrapped, paragraphs)))
    code = [inspect.getsource(import_module(name)) for name in _MODULES]
    return (EVERYDAY_PAGE, *filter(None, manual), *code)


def _unwrapped(paragraph: str) -> str:
    """Prose as it is usually stored, on one line. Indented examples keep their lines."""
    return paragraph if paragraph.startswith(" ") else " ".join(paragraph.split())
