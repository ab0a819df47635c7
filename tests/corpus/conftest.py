import pytest

from tests.corpus.helpers import TOKENIZERS, save_tokenizer


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder for each kind of tokenizer."""
    return {kind: save_tokenizer(kind, tmp_path_factory.mktemp(kind)) for kind in TOKENIZERS}


@pytest.fixture
def model(models):
    return models["bpe"]
