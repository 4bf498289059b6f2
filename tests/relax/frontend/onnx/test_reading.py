"""Files, weights, and models that are malformed."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from helpers.onnx_text import floats, parsed

import tenloom as tl
from tenloom.relax.frontend.imported import Known
from tenloom.relax.frontend.onnx import OnnxModel, from_onnx

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
W, X = floats(40, 30), floats(2, 40)


def product(w=W):
    return parsed(f"g (float[n, {len(w)}] x) => (y) {{ y = MatMul(x, w) }}", w=w)


def saved(folder, location="weights.bin", **entries):
    """The path of a model whose weights are in another file, which it does not write."""
    model = product()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=f"{value}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_right(source):
    np.testing.assert_allclose(tl.compile(source)(X), X @ W, rtol=1e-4, atol=1e-5)


def test_a_path_and_a_model_proto_give_one_answer_and_the_proto_is_unchanged(tmp_path):
    onnx.save(model := product(), tmp_path / "model.onnx")
    for source in model, tmp_path / "model.onnx", f"{tmp_path}/model.onnx":
        assert_right(source)
    assert model == product()


def test_weights_in_the_model_s_file_are_not_copied(tmp_path):
    onnx.save(product(np.ones((2000, 1000), "float32")), tmp_path / "model.onnx")
    tracemalloc.start()
    model = OnnxModel(tmp_path / "model.onnx")
    model.translate(Known())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert model.proto.ByteSize() < 1000


def test_weights_may_lie_past_two_gigabytes_at_an_odd_offset(tmp_path):
    path = saved(tmp_path, "data/weights.bin", offset=(offset := 2**32 + 3), length=W.nbytes)
    (tmp_path / "data").mkdir()
    with open(tmp_path / "data" / "weights.bin", "wb") as file:
        file.seek(offset)
        file.write(W.tobytes())
    assert_right(path)


def test_the_model_s_own_file_may_be_larger_than_protobuf_allows(tmp_path):
    def field(number, length):
        groups = [length >> shift & 0x7F for shift in range(0, 35, 7)]
        return bytes([number << 3 | 2, *(x | 0x80 for x in groups[:-1]), groups[-1]])

    count = 3 * 2**30
    tensor = onnx.TensorProto(name="unused", dims=[count], data_type=onnx.TensorProto.UINT8)
    head = tensor.SerializeToString() + field(tensor.RAW_DATA_FIELD_NUMBER, count)
    for number in onnx.GraphProto.INITIALIZER_FIELD_NUMBER, onnx.ModelProto.GRAPH_FIELD_NUMBER:
        head = field(number, len(head) + count) + head
    with open(tmp_path / "model.onnx", "wb") as file:
        file.write(head)
        file.seek(count, os.SEEK_CUR)
        file.write(product().SerializeToString())
    assert_right(tmp_path / "model.onnx")


def test_a_file_that_is_cut_anywhere_is_refused_by_name(tmp_path):
    model = product(floats(3, 2))
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        (tmp_path / "cut.onnx").write_bytes(data[:length])
        with pytest.raises(tl.TenloomError, match=r"cut\.onnx.*(empty|not a whole)"):
            from_onnx(tmp_path / "cut.onnx")


def test_a_damaged_file_is_imported_or_refused(tmp_path):
    text = "g (float[n, 3] x) => (y) { t = Gemm<transB=1>(x, w) y = Softmax<axis=1>(t) }"
    data, refused = parsed(text, w=floats(2, 3)).SerializeToString(), 0
    for position in range(len(data)):
        for flip in 0x01, 0x08, 0x80:
            damaged = bytearray(data)
            damaged[position] ^= flip
            (path := tmp_path / f"{position}_{flip}.onnx").write_bytes(damaged)
            try:
                from_onnx(path)
            except tl.TenloomError:
                refused += 1
    assert len(data) < refused < 3 * len(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [(POINTER, "Git LFS pointer"), (b"<html>", "not a whole"), (None, "No such")],
)
def test_a_file_that_is_no_model_is_refused_by_name(tmp_path, data, message):
    if data:
        (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(tl.TenloomError, match=rf"model\.onnx.*{message}"):
        tl.compile(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, "No such file"), (b"", "too short"), (W.tobytes()[:-1], "too short"), (POINTER, "LFS")],
    ids=["missing", "empty", "short", "pointer"],
)
def test_a_bad_weights_file_is_refused_by_name(tmp_path, data, message):
    if data is not None:
        (tmp_path / "weights.bin").write_bytes(data)
    with pytest.raises(tl.TenloomError, match=rf"model\.onnx.*weights\.bin.*{message}"):
        tl.compile(saved(tmp_path))


@pytest.mark.parametrize("entries", [{"offset": -4}, {"offset": "x"}, {"length": 8}])
def test_a_bad_place_in_a_weights_file_is_refused(tmp_path, entries):
    (tmp_path / "weights.bin").write_bytes(W.tobytes())
    with pytest.raises(tl.TenloomError, match="'w'"):
        tl.compile(saved(tmp_path, **entries))


@pytest.mark.parametrize("location", ["../outside.bin", "{}/outside.bin", "link", "up/outside.bin"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(W.tobytes())
    path = saved(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "outside.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(tl.TenloomError, match="leaves the model's folder"):
        tl.compile(path)


@pytest.mark.parametrize("store", ["blobs", "private"])
def test_links_lead_out_of_the_folder_only_as_in_hugging_face_s_cache(tmp_path, store):
    saved(tmp_path / store).rename(tmp_path / store / "0a")
    (tmp_path / store / "1b").write_bytes(W.tobytes())
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(f"../../{store}/0a")
    (snapshot / "weights.bin").symlink_to(f"../../{store}/1b")
    if store == "blobs":
        assert_right(snapshot / "model.onnx")
    else:
        with pytest.raises(tl.TenloomError, match="leaves the model's folder"):
            tl.compile(snapshot / "model.onnx")


def test_a_pipe_for_weights_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "weights.bin")
    with pytest.raises(tl.TenloomError, match="not a plain file"):
        tl.compile(saved(tmp_path))


def test_a_model_proto_cannot_find_its_weights_file(tmp_path):
    with pytest.raises(tl.TenloomError, match="Give the model's path"):
        tl.compile(onnx.load(saved(tmp_path), load_external_data=False))


def test_a_compiled_model_outlives_its_file(tmp_path):
    onnx.save(product(), path := tmp_path / "model.onnx")
    model = tl.compile(path)
    path.write_bytes(b"")
    np.testing.assert_allclose(model(X), X @ W, rtol=1e-4, atol=1e-5)


def test_a_later_build_refuses_a_file_that_was_rewritten(tmp_path):
    text = "g (float[40, 30] x, int64[1] axes) => (y) { t = Add(x, w) y = ReduceSum(t, axes) }"
    onnx.save(parsed(text, w=W), path := tmp_path / "model.onnx")
    model = tl.compile(path, (W, np.array([0])))
    path.write_bytes(b"")
    np.testing.assert_allclose(model(W, [0]), 2 * W.sum(0, keepdims=True), atol=1e-4)
    with pytest.raises(tl.TenloomError, match=r"model\.onnx' has changed"):
        model(W, [1])
