"""Published models with their weights, against PyTorch. Set TENLOOM_LARGE_MODELS to run them."""

import os

import pytest

import tenloom as tl

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
from helpers.aten import assert_same, tensor  # noqa: E402

asked_for = pytest.mark.skipif(
    not os.environ.get("TENLOOM_LARGE_MODELS"), reason="TENLOOM_LARGE_MODELS is not set"
)
pytestmark = [asked_for, pytest.mark.slow]


def pretrained(kind, name):
    try:
        return getattr(transformers, kind).from_pretrained(name).eval().requires_grad_(False)
    except (OSError, ImportError) as error:
        pytest.skip(f"cannot load {name}: {error}")


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_classifier_takes_any_batch(name):
    module = pretrained("AutoModelForImageClassification", name)
    model = tl.compile(module, (tensor(1, 3, 224, 224),), symbolic={"pixel_values": {0: "batch"}})
    for count in 1, 3:
        assert_same(model(x := tensor(count, 3, 224, 224)), module(x), 1e-4)


def test_a_language_model_takes_any_batch_and_length_and_gives_its_cache():
    module = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")
    ids = torch.arange(1000, 1060).view(3, 20)
    model = tl.compile(module, (ids,), symbolic={"input_ids": ("batch", "length")})
    for x in ids, ids[:1, :1], ids[:2, :1], ids[:1, :7]:
        assert_same(model(x), module(x), 1e-4)


def test_a_detector_at_one_size():
    module = pretrained("AutoModelForObjectDetection", "facebook/detr-resnet-50")
    x = tensor(1, 3, 224, 320)
    assert_same(tl.compile(module, (x,))(x), module(x), 1e-4)
