"""Finding the tensors of a model that have a row for each token, and changing their length.

The architecture itself says which they are. Its class is built twice without weights, once with a larger vocabulary in
its config, and the two are compared:

    model.embed_tokens.weight             [300, 16] -> [1324, 16]     a table
    final_logits_bias                     [1, 300]  -> [1, 1324]      a table, with tokens along its second axis
    model.layers.0.mlp.up_proj.weight     [300, 16] -> [300, 16]      not one, whatever its shape
    lm_head.out_features                  300       -> 1324           a copy of the size
"""

import copy
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_dataprep.errors import DataprepError, first_line

_STEP = 1024  # how much larger the trial vocabulary is

# These count text tokens, and may be lower than `vocab_size`: they leave out padding, or the tokens for media.
_PARTIAL_SIZES = ("vocab_size_per_layer_input", "unpadded_vocab_size", "output_vocab_size")
# A setting or config with such a name counts something else, even if the number is the same.
_NOT_TEXT = re.compile("vision|visual|image|audio|speech|codec|codebook|vq|talker|qformer|type|entity|hash")
# With one of these, the model takes every id above the text tokens for a token of another kind.
_CLAIMS_ON_HIGHER_IDS = ("vocab_offset", "additional_vocab_size")
# Their embedding has spare rows that are reached by fixed ids. Others reach theirs by counting on from `vocab_size`.
_WITH_SPARE_ROWS = ("mllama", "mllama_text_model")


class Slot(NamedTuple):
    """An attribute of a module or a config."""

    owner: nn.Module | PreTrainedConfig
    name: str

    def get(self) -> Tensor:
        return getattr(self.owner, self.name)


class SizeCopy(NamedTuple):
    """A number that must change with a vocabulary size, such as a config's `vocab_size` or a head's `out_features`."""

    slot: Slot
    size: int  # the vocabulary size that it follows


@dataclass
class TokenTable:
    name: str
    slots: list[Slot]  # several, if it is tied
    axis: int  # the one along which the tokens lie
    size: int  # the vocabulary size that it follows

    @property
    def tensor(self) -> Tensor:
        return self.slots[0].get()

    @property
    def rows(self) -> Tensor:
        """A view that is indexed by token id. Writing to it changes the model."""
        return self.tensor.detach().movedim(self.axis, 0)

    def replace(self, rows: Tensor) -> None:
        """Put other rows in its place, of any number. Tied tensors stay tied, and no others become so."""
        tensor = rows.movedim(0, self.axis).contiguous()
        if isinstance(self.tensor, nn.Parameter):
            tensor = nn.Parameter(tensor, self.tensor.requires_grad)
        for owner, name in self.slots:
            setattr(owner, name, tensor)


@dataclass
class Layout:
    """All that depends on a model's vocabulary size. Most models have one size; a few have a second, lower one."""

    tables: list[TokenTable]
    size_copies: list[SizeCopy]

    @property
    def sizes(self) -> list[int]:
        return sorted({size_copy.size for size_copy in self.size_copies})

    def record_sizes(self, new_sizes: Mapping[int, int]) -> None:
        """Tell configs and modules what each old size has become. Find the layout again before any further change."""
        for (owner, name), size in self.size_copies:
            setattr(owner, name, getattr(owner, name) + new_sizes[size] - size)


def find_layout(given: PreTrainedModel) -> Layout:
    """Refuses a model whose vocabulary cannot be changed rightly. The model is not changed."""
    model = unwrapped(given)
    _check_higher_ids_are_free(model)
    sizes = sorted({slot.get() for slot in _size_settings(model.config)})
    if not sizes:
        raise refusal(model, "its config has no `vocab_size`")

    # Each size grows by its own amount, which shows what follows which.
    growth = {size: _STEP * number for number, size in enumerate(sizes, 1)}
    larger_config = copy.deepcopy(model.config)
    for slot in _size_settings(larger_config):
        setattr(slot.owner, slot.name, slot.get() + growth[slot.get()])
    trial = _Trial(
        model=model,
        same=_without_weights(model, copy.deepcopy(model.config)),
        larger=_without_weights(model, larger_config),
        size_by_growth={amount: size for size, amount in growth.items()},
    )
    layout = Layout(trial.tables(), [*_sizes_in_configs(model), *trial.sizes_in_modules()])
    _check_has_embedding_and_head(model, layout)
    return layout


def nested_configs(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    """The config itself and all within it, such as a vision-language model's `text_config`."""
    yield config
    for value in vars(config).values():
        if isinstance(value, PreTrainedConfig):
            yield from nested_configs(value)


def refusal(model: nn.Module, cause: str) -> DataprepError:
    return DataprepError(
        f"{type(model).__name__} cannot be resized: {cause}. Save the tokenizer alone, and change the model by hand."
    )


@dataclass
class _Trial:
    """A model, and two of its class without weights."""

    model: PreTrainedModel
    same: PreTrainedModel
    larger: PreTrainedModel
    size_by_growth: dict[int, int]

    def tables(self) -> list[TokenTable]:
        real_tensors = _named_tensors(self.model)
        larger_tensors = _named_tensors(self.larger)
        tables: dict[int, TokenTable] = {}
        for name, tensor in _named_tensors(self.same).items():
            if tensor.shape == larger_tensors[name].shape:
                continue
            real = real_tensors.get(name)
            if real is None or real.is_meta or real.is_floating_point() != tensor.is_floating_point():
                raise DataprepError(
                    f"The model's {name} is offloaded or quantised, or has an adapter. Load it in full to resize it."
                )
            if real.shape != tensor.shape:
                raise DataprepError(
                    f"The model's {name} has the shape {list(real.shape)}, and its config gives {list(tensor.shape)}. "
                    "Correct the config's `vocab_size`, or load the model in full."
                )
            if id(real) not in tables:
                tables[id(real)] = self._table(name, tensor.shape, larger_tensors[name].shape)

        for name, real in real_tensors.items():
            if id(real) in tables:
                module_name, _, attribute = name.rpartition(".")
                tables[id(real)].slots.append(Slot(self.model.get_submodule(module_name), attribute))
        return list(tables.values())

    def sizes_in_modules(self) -> Iterator[SizeCopy]:
        real_modules = dict(self.model.named_modules())
        larger_modules = dict(self.larger.named_modules(remove_duplicate=False))
        for module_name, module in self.same.named_modules():
            for name, value in vars(module).items():
                if type(value) is not int:
                    continue
                growth = getattr(larger_modules[module_name], name) - value
                if growth == 0:
                    continue
                if growth not in self.size_by_growth:
                    raise refusal(self.model, f"its {name} is computed from the size of the vocabulary")
                if hasattr(real_modules.get(module_name), name):
                    yield SizeCopy(Slot(real_modules[module_name], name), self.size_by_growth[growth])

    def _table(self, name: str, shape: torch.Size, larger_shape: torch.Size) -> TokenTable:
        axis, *other_axes = [axis for axis, length in enumerate(shape) if length != larger_shape[axis]]
        size = self.size_by_growth.get(larger_shape[axis] - shape[axis])
        if other_axes or size is None:
            raise refusal(self.model, f"its {name} grows with the vocabulary, but not by one row for each token")
        if shape[axis] != size and self.model.config.model_type not in _WITH_SPARE_ROWS:
            raise refusal(
                self.model, f"its {name} has {shape[axis]:,} rows for {size:,} tokens, and the rest would move"
            )
        return TokenTable(name, [], axis, size)


def unwrapped(given: PreTrainedModel) -> PreTrainedModel:
    """The model inside a wrapper, such as that of `torch.compile` or of an adapter."""
    modules = given.modules() if isinstance(given, nn.Module) else []
    for module in modules:
        if isinstance(module, PreTrainedModel):
            return module
    raise DataprepError(f"resize takes a transformers model; got {type(given).__name__}. Load it first.")


def _without_weights(model: PreTrainedModel, config: PreTrainedConfig) -> PreTrainedModel:
    model_class = next(filter(_needs_only_a_config, type(model).__mro__))
    try:
        with torch.device("meta"):
            return model_class(config)
    except Exception as error:  # an architecture's own code can raise anything
        raise refusal(model, f"it cannot be built with another vocabulary size ({first_line(error)})") from None


def _needs_only_a_config(model_class: type) -> bool:
    """A user's subclass may need more."""
    try:
        inspect.signature(model_class).bind("config")
    except TypeError:
        return False
    return True


def _named_tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))


def _size_settings(config: PreTrainedConfig) -> list[Slot]:
    """The settings that count the tokenizer's tokens."""
    vocab_size = getattr(config.get_text_config(decoder=True), "vocab_size", None)
    return list(_settings_that_count(config, vocab_size)) if vocab_size else []


def _settings_that_count(config: PreTrainedConfig, vocab_size: int) -> Iterator[Slot]:
    for name, value in vars(config).items():
        if _NOT_TEXT.search(name):
            continue
        if isinstance(value, PreTrainedConfig):
            yield from _settings_that_count(value, vocab_size)
        elif ("vocab" in name and value == vocab_size) or (name in _PARTIAL_SIZES and value):
            yield Slot(config, name)


def _sizes_in_configs(model: PreTrainedModel) -> list[SizeCopy]:
    """Some modules keep a copy of their config, and their losses read it."""
    vocab_size = model.config.get_text_config(decoder=True).vocab_size
    config_types = {type(slot.owner) for slot in _size_settings(model.config)} | {type(model.config)}
    found: dict[tuple[int, str], SizeCopy] = {}
    for module in model.modules():
        config = vars(module).get("config")
        if type(config) in config_types:
            for slot in _settings_that_count(config, vocab_size):
                found[id(slot.owner), slot.name] = SizeCopy(slot, slot.get())
    return list(found.values())


def _check_higher_ids_are_free(model: PreTrainedModel) -> None:
    for config in nested_configs(model.config):
        for setting in _CLAIMS_ON_HIGHER_IDS:
            if vars(config).get(setting):
                raise refusal(model, f"the ids above its text tokens belong to other tokens (`{setting}`)")


def _check_has_embedding_and_head(model: PreTrainedModel, layout: Layout) -> None:
    try:
        embedding = getattr(model.get_input_embeddings(), "weight", None)
    except NotImplementedError:
        embedding = None
    head = model.get_output_embeddings()
    tensors = {id(table.tensor) for table in layout.tables}
    if id(embedding) not in tensors:
        raise refusal(model, "it has no embedding with a row for each text token")
    if head is not None and id(getattr(head, "weight", None)) not in tensors:
        raise refusal(model, "its head does not have a row for each text token")
