"""Which tokenizers our kernel can stand in for. Asking loads nothing slow."""

from hf_dataprep.bpe.chunks.patterns import KERNEL_RULES
from hf_dataprep.bpe.mana.spec import Spec, is_byte_level, pattern_of


def _normalizer_steps(spec: Spec) -> list[str | None]:
    """None for a step that does not name its type, which `tokenizers` may still accept."""
    normalizer = spec.get("normalizer")
    if normalizer is None:
        return []
    steps = normalizer.get("normalizers", [normalizer]) if isinstance(normalizer, dict) else [normalizer]
    return [step.get("type") if isinstance(step, dict) else None for step in steps]


def is_nfc(spec: Spec) -> bool:
    return _normalizer_steps(spec) == ["NFC"]


def suits_kernel(spec: Spec) -> bool:
    if not is_byte_level(spec) or spec["model"].get("dropout"):
        return False
    return pattern_of(spec) in KERNEL_RULES and (is_nfc(spec) or not _normalizer_steps(spec))
