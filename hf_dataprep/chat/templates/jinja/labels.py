"""From where the answers are to what is learned: generation tags, weights, and a stop at the end."""

from collections.abc import Sequence

from hf_dataprep.chat.model import Turn
from hf_dataprep.chat.templates.jinja.answers import AnswerSpans
from hf_dataprep.chat.templates.jinja.rendering import Rendered, Span
from hf_dataprep.chat.templates.jinja.stops import Stops


def is_learned_whole(answer: Turn) -> bool:
    return answer.weight != 0 and not answer.is_wrong


def ends_in_stop(text: str, span: Span, stops: Stops) -> bool:
    return text[span.start : span.end].rstrip().endswith(stops.after_calls)


def through_their_stops(rendered: Rendered, stops: Stops) -> list[Span]:
    """Tagged spans, each with the stop that follows it if the tags leave that out."""
    spans = []
    next_starts = [*(span.start for span in rendered.spans[1:]), len(rendered.text)]
    for span, next_start in zip(rendered.spans, next_starts, strict=False):
        if not ends_in_stop(rendered.text, span, stops):
            stop = stops.pattern(has_calls=True).search(rendered.text, span.end, next_start)
            if stop and not rendered.text[span.end : stop.start()].strip():
                span = Span(span.start, stop.end())
        spans.append(span)
    return spans


def share_out(tagged: Sequence[Span], answers: AnswerSpans) -> AnswerSpans:
    """Give each tagged span to its answer. A template may have several for one answer, or one for several."""
    shares = []
    low = 0
    for number, spans in enumerate(answers):
        end = max(span.end for span in spans)
        high = tagged[-1].end
        if number + 1 < len(answers):
            end_of_its_tags = max([end, *(span.end for span in tagged if span.start < end)])
            high = min(end_of_its_tags, answers[number + 1][0].start)
        shares.append([Span(max(start, low), min(stop, high)) for start, stop in tagged if start < high and stop > low])
        low = high
    return shares


def with_final_stop(text: str, last_span: Span, last_answer: Turn, stops: Stops) -> tuple[str, Span]:
    """The text and its last span, with a stop appended if the template leaves that to the next turn."""
    stop = stops.appended(has_calls=bool(last_answer.calls))
    if stop is None or ends_in_stop(text, last_span, stops) or text[last_span.end :].strip():
        return text, last_span
    return text + stop, Span(last_span.start, len(text) + len(stop))


def learned_spans(text: str, answers: Sequence[Turn], answer_spans: AnswerSpans, stops: Stops) -> list[Span]:
    learned = []
    for answer, spans in zip(answers, answer_spans, strict=True):
        if is_learned_whole(answer):
            learned += spans
        elif answer.weight != 0 and spans:  # of a wrong answer, only its end
            found = list(stops.pattern(has_calls=True).finditer(text, *spans[-1]))
            learned += [Span(*stop.span()) for stop in found[-1:]]
    return learned
