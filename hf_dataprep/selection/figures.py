"""The last scan of a selection, which reads the picks, and the figures that show whether it worked."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.errors import printable
from hf_dataprep.io.arrow import Row, number_array, set_columns, table_to_rows
from hf_dataprep.io.rows import TURN_COLUMNS, row_text
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.origins import origins_in
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import NumberedBatch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.remote.dsir import Features, Weigher, Words, normalize, witten_bell
from hf_dataprep.remote.dsir_settings import Settings
from hf_dataprep.selection.checks import Evidence, gather_evidence
from hf_dataprep.selection.counts import Counts
from hf_dataprep.selection.features import featurize, hash_words, words_of
from hf_dataprep.selection.likeness import Yardstick
from hf_dataprep.selection.resampling import highest

_MOST_EXAMPLES = 10  # on each side
_EXCERPT_CHARACTERS = 200
_REPORTED_EXAMPLES = 3

_SAMPLE_ROWS = 5000
_NAMING_WORDS = 30_000  # a hash cannot be reversed, so this much of a sample's text is kept to name buckets by
_NAMING_CHARACTERS = 10 * _NAMING_WORDS  # of any one text
_TELLING_NGRAMS = 15
_OCCURRENCES_COMPARED = 40  # to find a bucket's commonest n-gram
_LONGEST_NAME = 80
_HISTOGRAM_BINS = 50
_BLEND_HALVINGS = 14
_QUANTILES = {"min": 0, "p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "max": 1}


class Example(NamedTuple):
    row: int
    weight: float


class Excerpt(NamedTuple):
    source: str  # as a stage gives it. `fetch_picks` adds the row's place
    text: str


class NearCutOff(NamedTuple):
    """The rows by which a user can tell whether to pick more or less. Each list starts at the cut-off."""

    picked: list[Example]
    not_picked: list[Example]

    def rows(self) -> NDArray[np.int64]:
        """Ascending."""
        return np.array(sorted(example.row for example in self.picked + self.not_picked), np.int64)

    def for_report(self, excerpts: Mapping[int, Excerpt]) -> dict[str, object]:
        """A report is published with the picks, so it quotes no other row."""
        picked = self.picked[:_REPORTED_EXAMPLES]
        return {
            "picked": [example._asdict() | {"excerpt": excerpts[example.row].text} for example in picked],
            "not_picked": [example._asdict() for example in self.not_picked[:_REPORTED_EXAMPLES]],
        }

    def describe(self, excerpts: Mapping[int, Excerpt], count: int) -> str:
        sides = {"The picks with the lowest weights:": self.picked, "The best rows not picked:": self.not_picked}
        lines = []
        for title, examples in sides.items():
            if examples:
                lines.append(title)
            for row, weight in examples[:count]:
                source, text = excerpts[row]
                lines.append(f"  {printable(source)}, weight {weight:.4g}: {text!r}")
        return "\n".join(lines)


def find_near_cut_off(
    weights: NDArray[np.float64], is_eligible: NDArray[np.bool_], picked_rows: NDArray[np.int64]
) -> NearCutOff:
    is_passed_over = is_eligible.copy()
    is_passed_over[picked_rows] = False
    other_rows = np.flatnonzero(is_passed_over)
    return NearCutOff(
        picked=_leading(picked_rows, -weights[picked_rows], weights),
        not_picked=_leading(other_rows, weights[other_rows], weights),
    )


def _leading(rows: NDArray[np.int64], keys: NDArray[np.float64], weights: NDArray[np.float64]) -> list[Example]:
    """The rows with the highest keys, from the highest down."""
    if not len(rows):
        return []
    places = highest(keys, min(_MOST_EXAMPLES, len(rows)))
    ranked = rows[places[np.argsort(-keys[places], kind="stable")]]
    return [Example(row, float(weights[row])) for row in ranked.tolist()]


class TellingNgram(TypedDict):
    ngram: str
    log_ratio: float


class Sighting(NamedTuple):
    """What one batch holds of a sample."""

    buckets: NDArray[np.uint32]
    naming_texts: dict[int, str]  # by row number


@dataclass(frozen=True)
class Sample:
    """Rows whose texts are looked at while the picks are being fetched. Both arrays ascend."""

    rows: NDArray[np.int64]
    naming_rows: NDArray[np.int64]  # the few of them whose texts are kept

    @classmethod
    def draw(cls, population: NDArray[np.int64], size: int, word_counts: NDArray[np.int32], seed: int) -> Self:
        generator = np.random.default_rng([seed, len(population), 1])
        drawn = generator.choice(population, min(size, _SAMPLE_ROWS), replace=False)
        num_naming = np.searchsorted(np.cumsum(word_counts[drawn]), _NAMING_WORDS) + 1
        return cls(rows=np.sort(drawn), naming_rows=np.sort(drawn[:num_naming]))

    def featurize(self, batch: NumberedBatch, settings: Settings) -> Features:
        """Hash those of a batch's texts that are in the sample."""
        return featurize(batch.texts.filter(number_array(batch.is_among(self.rows))), settings)

    def look(self, batch: NumberedBatch, features: Features) -> Sighting:
        """`features` is what `featurize` gave for the batch."""
        naming = np.flatnonzero(batch.is_among(self.naming_rows)).tolist()
        texts = {int(batch.row_numbers[index]): batch.texts[index].as_py()[:_NAMING_CHARACTERS] for index in naming}
        return Sighting(features.buckets.ravel(), texts)


class SampleContent:
    """All that the batches held of a sample."""

    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.sample = sample
        self._counts = np.zeros(settings.num_buckets + 1, np.int64)  # with the spare bucket
        self._naming_texts: dict[int, str] = {}

    def add(self, sighting: Sighting) -> None:
        np.add.at(self._counts, sighting.buckets, 1)
        self._naming_texts |= sighting.naming_texts

    def kl_reduction(self, target: NDArray[np.float64], raw: NDArray[np.float64]) -> float:
        """KL(target ‖ raw) - KL(target ‖ sample). The sample is smoothed, or any empty bucket would decide it."""
        shares = witten_bell(self._counts[:-1], background=raw)
        used = np.flatnonzero(target)
        return float((target[used] * np.log(shares[used] / raw[used])).sum())

    def blended_kl_reduction(self, target: NDArray[np.float64], raw: NDArray[np.float64]) -> float:
        """The same, for the blend of the sample and the corpus that is closest to the target.

        A fixed smoothing trusts a small sample's noise, which puts a random pick far below zero. Here a sample that
        knows nothing of the target gets no part in the blend, and so scores zero.
        """
        used = np.flatnonzero(target)
        target = target[used]
        excess = self._counts[used] / self._counts[:-1].sum() / raw[used] - 1
        # The reduction is concave in the sample's part, so the best part is where its slope is zero.
        low, high = 0.0, 1.0
        for _ in range(_BLEND_HALVINGS):
            part = (low + high) / 2
            if (target * excess / (1 + part * excess)).sum() > 0:
                low = part
            else:
                high = part
        return float((target * np.log1p(low * excess)).sum())

    def telling_ngrams(self, evidence: NDArray[np.float64], weigher: Weigher) -> list[TellingNgram]:
        """The buckets of the kept texts that have the most `evidence` above zero."""
        texts = [self._naming_texts[row] for row in sorted(self._naming_texts)]
        words = words_of(texts, weigher.settings.splitter)
        buckets = hash_words(words, weigher.settings).buckets

        occurs = np.zeros(len(evidence) + 1, bool)
        occurs[buckets] = True
        candidates = np.flatnonzero(occurs[:-1] & (evidence > 0))
        strongest = candidates[np.argsort(-evidence[candidates], kind="stable")[:_TELLING_NGRAMS]]
        return [
            TellingNgram(ngram=_commonest_ngram(words, buckets == bucket), log_ratio=float(weigher.log_ratios[bucket]))
            for bucket in strongest
        ]


def _commonest_ngram(words: Words, is_in_bucket: NDArray[np.bool_]) -> str:
    """`is_in_bucket` is laid out as `Features.buckets` is."""
    ngrams: Counter[str] = Counter()
    for position in np.flatnonzero(is_in_bucket)[:_OCCURRENCES_COMPARED].tolist():
        further_words, first_word = divmod(position, is_in_bucket.shape[1])
        ngrams[words.ngram(first_word, size=1 + further_words)] += 1
    [(commonest, _)] = ngrams.most_common(1)
    return commonest[:_LONGEST_NAME]


def compare_samples(picked: SampleContent, random: SampleContent, counts: Counts) -> dict[str, object]:
    """The report's `kl_reduction` and `ngrams`, which compare a sample of the picks with a random sample."""
    weigher = counts.pooled_weigher
    target = normalize(counts.targets.sum(axis=0))
    raw = witten_bell(counts.raw)
    evidence = np.abs(target - raw) * weigher.log_ratios  # a bucket matters if it is both common and lopsided
    return {
        "kl_reduction": {
            "selected": picked.kl_reduction(target, raw),
            "random": random.kl_reduction(target, raw),
            "rows_measured": len(picked.sample.rows),
            "blended": {
                "selected": picked.blended_kl_reduction(target, raw),
                "random": random.blended_kl_reduction(target, raw),
            },
        },
        "ngrams": {
            "favoured": picked.telling_ngrams(evidence, weigher),
            "disfavoured": random.telling_ngrams(-evidence, weigher),
        },
    }


def describe_weights(eligible: NDArray[np.float64], selected: NDArray[np.float64]) -> dict[str, object]:
    """The report's `weights`."""
    low, high = np.quantile(eligible, [0.001, 0.999])  # a few outliers would squeeze the plot into one bar
    # Those outliers may be the picks, if few are picked, so the card's plot reaches further.
    plot_low = min(low, selected.min())
    plot_high = max(high, float(np.quantile(selected, 0.99)))
    return {
        "eligible": _spread(eligible),
        "selected": _spread(selected),
        "cut_off": float(selected.min()),
        "histogram": _histogram(eligible, selected, low, high),
        "plot": _histogram(eligible, selected, plot_low, plot_high),
    }


def _histogram(
    eligible: NDArray[np.float64], selected: NDArray[np.float64], low: float, high: float
) -> dict[str, object]:
    """The first and last bars also hold the weights beyond them."""
    eligible_bars, edges = np.histogram(np.clip(eligible, low, high), _HISTOGRAM_BINS, (low, high))
    selected_bars, _ = np.histogram(np.clip(selected, low, high), _HISTOGRAM_BINS, (low, high))
    return {"edges": edges.tolist(), "eligible": eligible_bars.tolist(), "selected": selected_bars.tolist()}


def describe_lengths(eligible: NDArray[np.int32], selected: NDArray[np.int32]) -> dict[str, object]:
    """The report's `words`."""
    return {
        "eligible": {"total": int(eligible.sum(dtype=np.int64)), **_spread(eligible)},
        "selected": {"total": int(selected.sum(dtype=np.int64)), **_spread(selected)},
    }


def _spread(values: NDArray[np.float64] | NDArray[np.int32]) -> dict[str, float]:
    quantiles = np.quantile(values, list(_QUANTILES.values())).tolist()
    return {"mean": float(values.mean()), **dict(zip(_QUANTILES, quantiles, strict=True))}


class _FetchedBatch(NamedTuple):
    picks: StoredTable
    picked_sighting: Sighting
    random_sighting: Sighting
    evidence: Evidence
    excerpts: dict[int, Excerpt]


@dataclass(frozen=True)
class FetchPicks(Stage[NumberedBatch, _FetchedBatch]):
    """Reads the picked rows whole, and looks at the samples' texts on the way."""

    label = "Fetching"
    picked_rows: NDArray[np.int64]  # ascending
    new_columns: Mapping[str, np.ndarray]  # with a value for each of those rows
    picked_sample: Sample
    random_sample: Sample
    example_rows: NDArray[np.int64]  # ascending
    counts: Counts
    separate_targets: bool

    @cached_property
    def yardsticks(self) -> list[Yardstick]:
        return self.counts.yardsticks(self.separate_targets)

    def prepare(self) -> None:
        _ = self.yardsticks

    def wanted_rows(self) -> NDArray[np.int64]:
        return np.unique(np.concatenate([self.picked_rows, self.random_sample.rows, self.example_rows]))

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[_FetchedBatch]:
        # The batch has the picks from its first row to its last, mixed with rows that are only looked at.
        start = np.searchsorted(self.picked_rows, batch.row_numbers[0], side="left")
        end = np.searchsorted(self.picked_rows, batch.row_numbers[-1], side="right")
        places = np.searchsorted(batch.row_numbers, self.picked_rows[start:end])
        new_columns = {name: number_array(values[start:end]) for name, values in self.new_columns.items()}
        picks = set_columns(batch.take(places), new_columns)

        picked_features = self.picked_sample.featurize(batch, self.counts.settings)
        random_features = self.random_sample.featurize(batch, self.counts.settings)
        fetched = _FetchedBatch(
            picks=scratch.store_table(picks),
            picked_sighting=self.picked_sample.look(batch, picked_features),
            random_sighting=self.random_sample.look(batch, random_features),
            evidence=gather_evidence(batch.texts.take(number_array(places)), picked_features, self.yardsticks),
            excerpts=self._excerpts(batch),
        )
        return Outcome(fetched)

    def _excerpts(self, batch: NumberedBatch) -> dict[int, Excerpt]:
        places = np.flatnonzero(batch.is_among(self.example_rows))
        if not len(places):
            return {}
        rows = table_to_rows(batch.take(places))
        excerpts = {}
        for place, row, origin in zip(places.tolist(), rows, origins_in(batch, places), strict=True):
            text = batch.texts[place].as_py().removeprefix(_system_text(row))
            excerpts[int(batch.row_numbers[place])] = Excerpt(origin.source, _excerpt(text))
        return excerpts


def _system_text(row: Row) -> str:
    """Many chats start with the same one, so it would show nothing of this one."""
    turns = next((value for name in TURN_COLUMNS if isinstance(value := row.get(name), list)), [])
    system = [turn for turn in turns[:1] if isinstance(turn, dict) and "system" in (turn.get("role"), turn.get("from"))]
    return row_text({"text": [row.get("system"), *system]})


def _excerpt(text: str) -> str:
    line = " ".join(text.split(maxsplit=_EXCERPT_CHARACTERS))
    return line if len(line) <= _EXCERPT_CHARACTERS else f"{line[:_EXCERPT_CHARACTERS]}…"


class Fetched(NamedTuple):
    picks: Tables  # with their new columns
    picked_sample: SampleContent
    random_sample: SampleContent
    evidence: list[Evidence]
    excerpts: dict[int, Excerpt]  # by row number


def fetch_picks(corpus: Corpus, stage: FetchPicks) -> Fetched:
    # Every column of the input is one of the output, even if no pick has it.
    old_columns = [name for name in corpus.ledger.columns if name not in stage.new_columns]
    schema = pa.schema({name: pa.null() for name in [*old_columns, *stage.new_columns]})
    fetched = Fetched(
        picks=Tables(schema, runner=corpus.runner),
        picked_sample=SampleContent(stage.picked_sample, stage.counts.settings),
        random_sample=SampleContent(stage.random_sample, stage.counts.settings),
        evidence=[],
        excerpts={},
    )
    for scanned in corpus.fetch(stage, stage.wanted_rows()):
        fetched.picks.add(scanned.value.picks)
        fetched.picked_sample.add(scanned.value.picked_sighting)
        fetched.random_sample.add(scanned.value.random_sighting)
        fetched.evidence.append(scanned.value.evidence)
        for row, excerpt in scanned.value.excerpts.items():
            fetched.excerpts[row] = excerpt._replace(source=_place_of(row, excerpt.source, corpus))
    return fetched


def _place_of(row: int, source: str, corpus: Corpus) -> str:
    """Such as "docs/api.md (pages.jsonl, row 63)". Rows count from 1 in their own input, as they do in errors."""
    sizes = corpus.ledger.input_rows
    ends = np.cumsum(sizes)
    number = int(np.searchsorted(ends, row, side="right"))
    name = corpus.inputs[number].name
    place = name if sizes[number] == 1 else f"{name}, row {row - ends[number] + sizes[number] + 1:,}"
    return place if source == name else f"{source} ({place})"
