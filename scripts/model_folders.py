"""A model's folder as people really have it, and a check that a job's result has lost nothing of it.

The check reads the files and uses plain transformers. It shares no code with the package.
"""

import json
from functools import cache

import tiktoken
import torch
import transformers
from safetensors.torch import load_file, save_file

import hf_dataprep as hd

VOCAB_SIZE = 300
PRIVATE = "Some_Name"
ROWS = [{"text": f"zz qx a{number} ab ac"} for number in range(4)]

KEPT = {
    "preprocessor_config.json": '{"do_resize": false}',
    "video_preprocessor_config.json": '{"fps": 2}',
    "chat_template.json": '{"chat_template": "{{ messages }}"}',
    "modeling_own.py": "from .layers_own import Layer\n",
    "layers_own.py": "Layer = None\n",
    "LICENSE": "The base's terms.",
}
LEFT_BEHIND = [
    "README.md",
    "loss.png",
    "savings.png",
    "trainer_state.json",
    "training_args.bin",
    "optimizer.pt",
    "pytorch_model.bin",
    "model-00001-of-00002.safetensors",
    "adapter_config.json.old",
    "train.py",
    "train.log",
    "runs/events.out.tfevents.1",
    "checkpoint-10/config.json",
]
JOBS = {
    "extend": lambda base: hd.extend_vocab(base, words=["zz", "qx"], control=ROWS, resize_model=True),
    "prune": lambda base: hd.prune_vocab(base, ROWS, VOCAB_SIZE - 4, control=ROWS, resize_model=True),
    "train": lambda base: hd.train_model(hd.pack(ROWS, base, 16), base, steps=1, device="cpu", precision="float32"),
}


@cache
def tokenizer():
    """The bytes, 43 pairs and an end token."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    ranks |= {b"a" + bytes([ord("A") + number]): 256 + number for number in range(43)}
    special = {"<|endoftext|>": VOCAB_SIZE - 1}
    encoding = tiktoken.Encoding("pairs", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens=special)
    return hd.extend_vocab(encoding, words=["a"], control=ROWS).tokenizer


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_tensors(folder, changes):
    tensors = {name: tensor.clone() for name, tensor in tensors_in(folder).items()}
    save_file(tensors | changes, folder / "model.safetensors", {"format": "pt"})


def tensors_in(folder):
    return load_file(folder / "model.safetensors")


def write_base(folder, model):
    """In bfloat16 but for one tensor, with one that transformers does not load, and with files of every sort."""
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    stored = tensors_in(folder)
    vectors = [name for name, tensor in stored.items() if tensor.ndim == 1 and tensor.dtype == torch.bfloat16]
    wider = {name: stored[name].float() + 1e-5 for name in vectors if len(stored[name]) != VOCAB_SIZE}
    edit_tensors(folder, dict(list(wider.items())[:1]) | {"mtp.fc.weight": torch.rand(3, 5)})

    edit_json(folder / "config.json", auto_map={"AutoModel": "modeling_own.Own"}, _name_or_path=f"/{PRIVATE}/model")
    edit_json(folder / "tokenizer_config.json", name_or_path=PRIVATE, merges_file=f"/{PRIVATE}/merges.txt")
    if _has_temperature(model):
        edit_json(folder / "generation_config.json", temperature=0.6, do_sample=False, _from_model_config=False)
    for name, content in (KEPT | dict.fromkeys(LEFT_BEHIND, PRIVATE)).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    return folder


def check_result(base, result, job):
    _check_tensors(tensors_in(base), tensors_in(result), is_trained=job == "train")
    _check_files(base, result)

    old, new = (transformers.AutoConfig.from_pretrained(one, trust_remote_code=False) for one in (base, result))
    assert (new.architectures, new.dtype, new.auto_map) == (old.architectures, old.dtype, old.auto_map), "config"
    model, loading = getattr(transformers, old.architectures[0]).from_pretrained(result, output_loading_info=True)
    assert not loading["missing_keys"], f"{loading['missing_keys']} would be random"
    assert not _has_temperature(model) or model.generation_config.temperature == 0.6, "its temperature is lost"
    if _opens_as_a_tokenizer(base):
        assert _opens_as_a_tokenizer(result), "AutoTokenizer does not open it"


def _has_temperature(model):
    return model.can_generate() and hasattr(model.generation_config, "temperature")


def _check_tensors(old, new, is_trained):
    assert old.keys() == new.keys(), f"it has lost or gained {sorted(old.keys() ^ new.keys())[:3]}"
    for name, tensor in old.items():
        assert new[name].dtype == tensor.dtype, f"{name} has become {new[name].dtype}"
        if new[name].shape != tensor.shape:
            lengths = [before for before, after in zip(tensor.shape, new[name].shape, strict=True) if before != after]
            assert not is_trained and len(lengths) == 1 and lengths[0] >= 256, f"{name} has another shape"
        elif name.startswith("mtp.") or not is_trained:
            assert torch.equal(new[name].nan_to_num(), tensor.nan_to_num()), f"{name} has changed"


def _check_files(base, result):
    old, new = ({str(file.relative_to(one)) for file in one.rglob("*") if file.is_file()} for one in (base, result))
    assert old - new <= set(LEFT_BEHIND), f"it has lost {sorted(old - new - set(LEFT_BEHIND))}"
    for name, content in KEPT.items():
        assert (result / name).read_text() == content, f"{name} has changed"
    for name in new:
        assert PRIVATE.encode() not in (result / name).read_bytes(), f"{name} tells of the base's folder"


def _opens_as_a_tokenizer(folder):
    try:
        transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception:
        return False
    return True
