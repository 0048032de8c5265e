"""Our own conversion of SentencePiece files, which stands in for that of older releases of transformers."""

from unittest import mock

import pytest
import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from hf_dataprep.errors import DataprepError
from hf_dataprep.tokenizer.loading import load_tokenizer, serialize
from tests.support.tokenizers import MISTRAL, SAMPLE, mistral


def load_as_in_transformers_5_0(file):
    with mock.patch("transformers.__version__", "5.2.0"):
        return load_tokenizer(file)


@pytest.mark.parametrize("version", ["v1", "v3"])
def test_it_gives_the_ids_of_sentencepiece_and_the_tokenizer_of_transformers(version):
    ours = load_as_in_transformers_5_0(MISTRAL[version])
    texts = [*SAMPLE, "  two spaces", "a [REFERENCE_DOC_1] b"]
    assert ours(texts)["input_ids"] == sentencepiece.SentencePieceProcessor(str(MISTRAL[version])).encode(texts)
    is_same = serialize(ours) == serialize(mistral(version))  # too long for pytest to compare
    assert is_same and ours.all_special_tokens == mistral(version).all_special_tokens


def test_another_kind_is_refused(tmp_path):
    proto = ModelProto.FromString(MISTRAL["v1"].read_bytes())
    proto.normalizer_spec.remove_extra_whitespaces = True
    (tmp_path / "a.model").write_bytes(proto.SerializeToString())
    with pytest.raises(DataprepError, match="needs transformers 5.27"):
        load_as_in_transformers_5_0(tmp_path / "a.model")
