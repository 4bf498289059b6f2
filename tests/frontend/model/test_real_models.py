"""A real model with its own weights, by both ways in, against PyTorch."""

import runpy
from pathlib import Path

import pytest
from helpers.c_programs import output_of
from helpers.every_target import needs_cc

import tenloom as tl
from tenloom.cli import main

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A tensor compiler.",
    "It takes a model as it is, and makes machine code of it.",
    "Yes",
]


@pytest.fixture(scope="module")
def minilm():
    try:
        module = transformers.AutoModel.from_pretrained(NAME)
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    except OSError as error:
        pytest.skip(f"cannot download {NAME}: {error}")
    batches = [
        tokenizer(texts, padding=True, return_tensors="pt") for texts in (SENTENCES, SENTENCES[2:])
    ]
    return module.eval().requires_grad_(False), batches


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_minilm_comes_in_as_a_module(minilm, tmp_path):
    module, batches = minilm
    model = tl.compile(module, batches[1], symbolic=dict.fromkeys(batches[1], ("batch", "length")))
    model.save(tmp_path / "minilm.tenloom")
    for each in model, tl.load(tmp_path / "minilm.tenloom"):
        for batch in batches:
            assert type(each(**batch)) is type(module(**batch))
            close(each(**batch), module(**batch))
    assert "encoder.layer.5.output.dense" in str(model.profile(**batches[0]))
    weights = sum(x.nbytes for x in module.parameters())
    assert (tmp_path / "minilm.tenloom").stat().st_size < 1.1 * weights


@pytest.fixture(scope="module")
def exported(minilm, tmp_path_factory):
    pytest.importorskip("onnxscript")
    (module, batches), path = minilm, tmp_path_factory.mktemp("onnx") / "minilm.onnx"
    axes = {name: {0: "batch", 1: "length"} for name in batches[0]}
    options = {"dynamic_shapes": axes, "output_names": ["states", "pooled"], "verbose": False}
    torch.onnx.export(module, (), path, kwargs=dict(batches[0]), **options)
    return path


def test_minilm_comes_in_as_an_onnx_file(minilm, exported):
    (module, batches), model = minilm, tl.compile(exported)
    for batch in batches:
        close(model(**batch), module(**batch).to_tuple())


@needs_cc
def test_a_c_program_runs_minilm_with_no_python(minilm, exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["compile", str(exported), "--library", "libminilm.so"]) == 0
    module, (batch, _) = minilm
    arrays = [f"(const int64_t[]){{{str(x.flatten().tolist())[1:-1]}}}" for x in batch.values()]
    source = f"""#include <stdio.h>
        #include "libminilm.h"
        int main(void) {{
          tl_minilm_results r;
          if (tl_minilm({", ".join(arrays)}, 3, {batch["input_ids"].shape[1]}, &r)) return 1;
          for (int n = 0; n < r.pooled.shape[0] * r.pooled.shape[1]; n++)
            printf("%.9g\\n", r.pooled.data[n]);
          tl_minilm_free(&r);
        }}
    """
    printed = output_of(source, "./libminilm.so").split()
    close(torch.tensor([*map(float, printed)]), module(**batch).pooler_output.flatten())


@pytest.mark.usefixtures("minilm")
def test_the_example_finds_the_sentence_that_means_the_same(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "embeddings.py"))["main"]()
    same, near, far = (float(x.split()[0]) for x in capsys.readouterr().out.splitlines()[:3])
    assert same == 1 and near > far + 0.3
