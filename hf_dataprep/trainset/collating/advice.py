"""Why packed chats are not kept apart, and what mends it."""

from hf_dataprep.errors import DataprepError

ORDINARY_BATCH = "Give the model position_ids with no attention_mask and use_cache=False, as PackedCollator does."
RECURRENT = (
    "The model has recurrent or convolution layers, which run on from one chat into the next. Use "
    "PackedCollator(tokenizer, model=model), which gives each chat a row. If the model's GPU kernels read seq_idx, "
    "use flatten=True instead, and prove it with check_isolation before training."
)
NO_POSITIONS = (
    "The model takes no position_ids, so it cannot tell where a chat starts. Use "
    "PackedCollator(tokenizer, model=model), which gives each chat a row."
)
KEEP_COLUMNS = "With Trainer, pass remove_unused_columns=False, or it drops the columns that say where chats start."
MROPE = "The model needs position_ids on four axes to find the chats. Use PackedCollator(tokenizer, model=model)."
IGNORES_POSITIONS = (
    "The model does not build its mask from position_ids. Use PackedCollator(tokenizer, model=model, "
    "mask_dtype=model.dtype)."
)
MASK_HIDES_WINDOW = (
    "The batch's mask replaces the model's window of {window:,} tokens, so longer chats see too far. Use "
    "PackedCollator(tokenizer, model=model, mask_dtype=model.dtype), or drop mask_dtype."
)
LAST_RESORT = "The model depends on a chat's place in its row. Use PackedCollator(tokenizer, unpack=True)."


def not_kept_apart(advice: str, evidence: str = "") -> DataprepError:
    return DataprepError(f"Packed chats are not kept apart{evidence}. {advice}")
