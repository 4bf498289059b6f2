import dataclasses
import importlib
import json
import math
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest
from fuzz.cases import HEADER, Case
from fuzz.choices import Choices
from helpers import saved_programs as programs
from helpers.arrays import stale, whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.ir import load_json, save_json, structural_equal
from tenloom.ir.expr import Var
from tenloom.ir.saving.kinds import KINDS, kind_of, reachable
from tenloom.ir.stmt import Stmt

ROOT = Path(__file__).parents[2]
VERSION_1 = ROOT / "tests" / "data" / "saved_version_1.json"
GRAPHS_AND_BLOCKS_1 = VERSION_1.with_name("saved_graphs_and_blocks_version_1.json")


def again(value):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    text = save_json(value)
    json.loads(text, parse_constant=refuse)
    loaded = load_json(text)
    assert structural_equal(value, loaded, map_free_vars=True)
    return loaded


def program(s, args):
    """A loaded schedule's run-time errors name the line that loaded it."""
    return re.sub(r"\(\S+:\d+\)", "", str(tl.lower(s, args)))


def editable(value):
    document = json.loads(save_json(value))
    del document["checksum"]
    return document


def test_a_version_1_file_still_means_what_it_meant():
    loaded = load_json(VERSION_1.read_bytes())
    s, args, stage, partial, tiles = loaded["product"]
    assert s[partial] is stage and stage.attachment.axis is tiles
    programs.run_product(tl.build(s, args, "interp"))
    peaks = loaded["peaks"]
    programs.run_running_peaks(tl.build(te.create_schedule(peaks[-1].op), peaks, "interp"))
    programs.run_hand_written(tl.build(*loaded["hand written"], "interp"))
    programs.run_hand_written(tl.build(loaded["lowered"], target="interp"))
    programs.run_across_threads(tl.build(*loaded["threads"], "interp"))
    programs.run_across_threads(tl.build(loaded["kernel"], target="interp"))
    assert list(map(str, loaded["expressions"])) == list(map(str, programs.expressions()))
    assert loaded["plain"] == [None, True, 2**70, -0.5, "text"]


@pytest.mark.parametrize("name", ["graph", "fused graph", "planned graph"])
def test_a_graph_of_version_1_still_means_what_it_meant(name):
    built = tl.relax.build(load_json(GRAPHS_AND_BLOCKS_1.read_bytes())[name], "llvm")
    x = np.arange(6, dtype="float32").reshape(2, 3)
    flat, sums = tl.relax.VirtualMachine(built, tl.cpu())["main"](x, (5,))
    h = x @ np.tile(np.arange(1, 9), (3, 1)) - 9
    expected = (h[:, :4] * h[:, 4:].clip(0))[::-1] + 5
    assert (flat.numpy() == expected.ravel()).all() and (sums.numpy() == expected.sum(1)).all()


@pytest.mark.parametrize("name", ["blocks", "prefetching", "combining", "shuffling"])
def test_a_function_of_version_1_still_means_what_it_meant(name):
    function = load_json(GRAPHS_AND_BLOCKS_1.read_bytes())[name]
    x, sums = np.arange(-50, 70, dtype="float32").reshape(3, 40), np.empty(3, "float32")
    tl.build(function, target="interp")(x, sums)
    assert (sums == x.clip(0).sum(1)).all()


def test_placed_scratch_and_imported_code_of_version_1_still_load():
    loaded, (a, b) = load_json(GRAPHS_AND_BLOCKS_1.read_bytes()), np.eye(2, 4, dtype="float32")
    tl.build(loaded["placed"], target="interp")(a, b)
    assert (b == (a[::-1] + 1) * 2).all()
    assert "void twice(" in tl.build(*loaded["calling C"], "c").get_source()


def test_a_version_2_file_still_means_what_it_meant():
    loaded = load_json(VERSION_1.with_name("saved_version_2.json").read_bytes())
    x = np.arange(400, dtype="float32").reshape(10, 40)
    for kernel in tl.build(*loaded["schedule"]), tl.build(loaded["lowered"], target="interp"):
        kernel(x, sums := np.empty(40, "float32"))
        assert (sums == (np.arange(10) * 0.5 + 1) @ x).all()
    assert structural_equal(loaded["schedule"], programs.new_in_version_2()["schedule"], True)


def test_an_update_of_version_3_still_means_what_it_meant():
    s, args = load_json(VERSION_1.with_name("saved_update_version_3.json").read_bytes())
    ids, weights = np.int32([2, 0, -1, 2]), np.float32([1, 2, 4, 8])
    tl.build(s, args)(ids, weights, sums := np.empty(3, "float32"))
    assert sums.tolist() == [2.5, 0.5, 9.5]


def test_the_docs_list_every_kind_with_its_fields():
    importlib.import_module("tenloom.relax.names")  # It registers the kinds of graphs.
    documented = {}
    for line in (ROOT / "docs" / "saving.md").read_text().split("## Nodes")[1].splitlines():
        if line.startswith("| `"):
            kinds, fields = (re.findall(r"`([\w.]+)`", cell) for cell in line.split("|")[1:3])
            documented |= dict.fromkeys(kinds, fields)
    assert documented == {name: [x.name for x in kind.fields] for name, kind in KINDS.items()}


def test_no_field_of_a_node_is_left_out_of_its_saved_form():
    steps = [step.module for step in tl.explain_lowering(*programs.across_threads())]
    for value in reachable([again([programs.everything(), steps])], {}):
        if dataclasses.is_dataclass(value):
            assert len(dataclasses.fields(value)) == len(kind_of(value).fields), type(value)


@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_a_schedule_comes_back_usable_with_its_tensors(target):
    programs.run_product(tl.build(*again(programs.scheduled_product()), target))
    programs.run_hand_written(tl.build(*again(programs.hand_written()), target))


def test_a_lowered_module_builds_after_every_pass():
    for step in tl.explain_lowering(*programs.scheduled_product()):
        assert str(again(step.module)) == str(step.module)
    programs.run_product(tl.build(again(step.module)))


def test_scheduling_goes_on_with_the_caches_and_axes_that_were_saved():
    X = te.placeholder((30,), name="X")
    Y = te.compute(X.shape, lambda i: X[i] + 1.0, name="Y")
    s = te.create_schedule(Y.op)
    cache = s.cache_read(X, "local", [Y])
    outer, _ = s[Y].split(Y.op.axis[0], factor=8)
    # The pieces come before their schedule.
    cache, outer, X, Y, s = again([cache, outer, X, Y, s])
    s[cache].compute_at(s[Y], outer)
    f = tl.build(s, [X, Y], "interp")
    f(x := whole((30,)), y := stale((30,)))
    assert_array_equal(y, x + 1)
    assert f.stats.peak_elements["X.local"] == 8


def test_a_gpu_schedule_and_each_step_of_its_lowering_come_back():
    programs.run_across_threads(tl.build(*again(programs.across_threads()), "interp"))
    for step in tl.explain_lowering(*programs.across_threads()):
        assert str(again(step.module)) == str(step.module)


def test_imported_code_is_saved_in_place_of_its_path(tmp_path):
    source = "define float @half() { ret float 0.5 }\n"
    (path := tmp_path / "half.ll").write_text(source)
    Y = te.compute((2,), lambda i: tl.tir.call_extern("float32", "half"), name="Y")
    s = te.create_schedule(Y.op)
    s[Y].pragma(Y.op.axis[0], "import_llvm", str(path))
    path.unlink()
    assert tl.lower(*again((s, [Y])))["main"].llvm_imports == (source,)


def test_a_refused_primitive_is_not_saved():
    s, args = programs.scheduled_product()
    with pytest.raises(tl.ScheduleError):
        s[args[-1]].split(args[-1].op.axis[0], factor=2)
    programs.run_product(tl.build(*again((s, args)), "interp"))


@pytest.mark.parametrize("seed", range(1, 31))
@pytest.mark.slow
def test_a_random_schedule_lowers_to_the_same_program(seed):
    case, names = Case(Choices(seed)), {}
    try:
        exec(HEADER + case.text, names)
        expected = program(names["s"], names["args"])
    except tl.ScheduleError:
        assert case.may_be_refused
        return
    loaded = again(saved := (names["s"], names["args"]))
    assert program(*loaded) == expected and save_json(loaded) == save_json(saved)
    again(tl.lower(names["s"], names["args"]))


def test_sharing_is_kept_and_namesakes_stay_apart():
    n, other = te.var("n"), te.var("n")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n, other), name="A")
    shared = [A]
    loaded = again({"one": shared, "two": shared, B: (A.op, n)})
    [A], (B, (op, n)) = loaded["one"], list(loaded.items())[2]
    assert loaded["one"] is loaded["two"] and op is A.op and B is not A
    assert A.shape[0] is B.shape[0] is n and B.shape[1] is not n


def test_any_name_stays_that_name():
    name = 'a "b"\\\n\0é中\ud800</script>'
    assert again(te.placeholder((te.var(name),), name=name)).shape[0].name == name


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, -0.0, 0.1, 5e-324, 1e22])
def test_a_float_constant_keeps_its_bits(dtype, value):
    assert again(te.const(value, dtype)) is te.const(value, dtype)
    assert again(value).hex() == value.hex()


def test_wide_integers_survive_a_reader_that_has_only_doubles():
    constants = [te.const(2**64 - 1, "uint64"), te.const(-(2**63) + 1, "int64")]
    rounded = json.loads(save_json(constants), parse_int=lambda text: int(float(text)))
    assert [int(x) for x in load_json(json.dumps(rounded))] == [2**64 - 1, -(2**63) + 1]


@pytest.mark.slow
def test_depth_needs_no_stack():
    total = x = te.var("x", "float32")
    for step in range(10_000):
        total = total * x + float(step)
    again(total)
    first = last = te.placeholder((2,), name="X")
    for _ in range(1000):
        last = te.compute((2,), lambda i: last[i] + 1.0)
    s, first, last = again([te.create_schedule(last.op), first, last])
    assert len(s.stages) == 1001 and s.stages[0] is s[first]


def test_what_has_no_saved_form_is_refused():
    loop = []
    loop.append(loop)
    A = te.placeholder((2,), name="A")
    B = te.compute((2,), lambda i: A[i], attrs={"hook": print})
    unknown = type("Odd", (Stmt,), {})(), type("Odd", (Var,), {})("v")
    for value in np.zeros(2), {1, 2}, B, *unknown:
        with pytest.raises(tl.TenloomError, match="has no saved form"):
            save_json(value)
    with pytest.raises(tl.TenloomError, match="contains itself"):
        save_json(loop)
    assert load_json(save_json(1 - 10**400)) == 1 - 10**400
    with pytest.raises(tl.TenloomError, match="too many digits"):
        save_json(10**400)
    with pytest.raises(tl.TenloomError, match=r"'A' is used(.|\n)*parameters must list"):
        save_json(tl.lower(te.create_schedule(B.op), [B]))


def test_a_pickle_holds_the_saved_form():
    s, args = programs.hand_written()
    for value in s, args[-1], args[0][0] + 1, tl.lower(s, args), tl.lower(s, args)["main"]:
        assert structural_equal(pickle.loads(pickle.dumps(value)), value, map_free_vars=True)


def test_the_layout_of_the_text_does_not_matter():
    value = programs.ragged_running_peaks()
    text = json.dumps(json.loads(save_json(value)), indent=2, sort_keys=True).replace("\n", "\r\n")
    for variant in text, "\ufeff" + text, text.encode("utf-8-sig"), text.encode("utf-16"):
        assert structural_equal(load_json(variant), value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "takes text"),
        (Path("saved.json"), "Read the file first"),
        ("", "not JSON"),
        (b"\xff\xff\xff", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"root": 1, "nodes": [], "attrs": {"tvm_version": "0.19.0"}}', "TVM"),
        ('{"format": "tenloom", "version": 99, "all": "new"}', "version 99(.|\n)*newer"),
        ('{"format": "tenloom", "version": true}', "version is true"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_is_no_saved_file_is_told_apart(text, message):
    with pytest.raises(tl.TenloomError, match=message):
        load_json(text)


def test_a_changed_constant_is_noticed():
    text = save_json(te.var("n") + 41)
    with pytest.raises(tl.TenloomError, match="checksum"):
        load_json(text.replace('"41"', '"42"'))


@pytest.mark.parametrize(
    ("kind", "field", "value", "message"),
    [
        ("add", "kind", "os.system", "no kind of node"),
        ("add", "left", 10**6, "earlier node"),
        ("add", "left", -1, "not a count"),
        ("add", "extra", 1, '"extra" does not belong'),
        ("step", "primitive", "__init__", "no primitive"),
        ("step", "primitive", "pragma", "no primitive"),
        ("call", "function", "system", "not a built-in"),
        ("read", "indices", [], "one index for each axis"),
        ("function", "parameters", [], "out of scope"),
        ("schedule", "operations", [], "each operation"),
    ],
)
def test_an_edit_that_breaks_a_rule_names_the_node(kind, field, value, message):
    document = editable(programs.everything())
    number = next(n for n, node in enumerate(document["nodes"]) if node["kind"] == kind)
    document["nodes"][number][field] = value
    with pytest.raises(tl.TenloomError, match=f"Node {number}, .*{message}"):
        load_json(json.dumps(document))


def test_shared_statements_cannot_stand_for_an_endless_program():
    nodes = [{"kind": "integer_constant", "dtype": "bool", "value": "1"}, {"kind": "barrier"}]
    nodes += [{"kind": "if", "condition": 0, "then": [n], "otherwise": [n]} for n in range(1, 99)]
    with pytest.raises(tl.TenloomError, match="used twice"):
        load_json(json.dumps({"format": "tenloom", "version": 1, "root": 99, "nodes": nodes}))


def test_damaged_bytes_are_refused_or_change_nothing():
    value, chance = programs.hand_written(), random.Random(0)
    text = save_json(value).encode()
    for _ in range(300):
        at = chance.randrange(len(text))
        damage = chance.choice([b"", bytes([chance.randrange(256)]), b"%d" % chance.randrange(10)])
        try:
            loaded = load_json(
                text[:at] + damage + text[at + chance.choice([0, 1, 1, 50, 10**6]) :]
            )
        except tl.TenloomError:
            continue
        assert save_json(loaded).encode() == text


def test_any_edit_loads_or_is_refused():
    document, chance, refused = editable(programs.everything()), random.Random(0), 0
    odd = [None, True, -1, 2**70, 0.5, "", "nan", "9" * 5000, "int8", [], [[]], {}, [None], "add"]
    for _ in range(150):
        number = chance.randrange(len(document["nodes"]))
        node = document["nodes"][number]
        near = chance.randrange(number + 2)
        edit = {chance.choice(list(node)): chance.choice([chance.choice(odd), near, [near, near]])}
        document["nodes"][number] = node | edit
        try:
            assert isinstance(load_json(json.dumps(document)), dict)
        except tl.TenloomError:
            refused += 1
        document["nodes"][number] = node
    assert 75 < refused < 150
