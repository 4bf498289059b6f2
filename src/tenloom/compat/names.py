"""Where each of TVM's names is in tenloom. A module that is not listed has tenloom's own name."""

_OLD = "tenloom.compat.old"
_RUNTIME = "tenloom.compat.runtime"
_LOWERING = "tenloom.compat.lowering"
_SCHEDULES = "tenloom.compat.topi.schedules"
_TARGETS = "tenloom.compat.targets"
_RULES = "tenloom.compat.tir.intrinsic_lowering"
_ANALYSIS = "tenloom.compat.tir.analysis"
_PASSES = "tenloom.compat.tir.passes"
_CONTRIB = "tenloom.compat.contrib"
_DEFAULTS = "tenloom.compat.topi.defaults"
_RELAX = "tenloom.compat.graphs"
_POINTERS = "tenloom.compat.tir.pointers"

# Each module, and those that it takes its names from. The first to have a name gives it.
GATHERED: dict[str, tuple[str, ...]] = {
    "tvm": (_RUNTIME, "tenloom", "tvm.te", "tvm.nd"),
    "tvm._ffi": ("tvm.runtime",),
    "tvm._ffi.base": ("tenloom.error",),
    "tvm._ffi.registry": ("tvm.runtime",),
    "tvm._ffi.runtime_ctypes": ("tvm.runtime",),
    "tvm.arith": ("tenloom.compat.arith", "tenloom.arith"),
    "tvm.contrib": ("tenloom.contrib",),
    "tvm.contrib.cblas": (),
    "tvm.contrib.dlpack": (),
    "tvm.contrib.nvcc": (),
    "tvm.contrib.pickle_memoize": (),
    "tvm.contrib.random": ("tenloom.compat.packed",),
    "tvm.driver": ("tvm.driver.build_module",),
    "tvm.driver.build_module": (_LOWERING, "tenloom.driver.build"),
    "tvm.instrument": (),
    "tvm.ir": ("tenloom.ir", "tenloom.container", "tenloom.tir.expr"),
    "tvm.ir.base": ("tvm.ir",),
    "tvm.ir.container": ("tenloom.container",),
    "tvm.ir.expr": ("tvm.ir",),
    "tvm.ir.instrument": ("tvm.instrument",),
    "tvm.ir.module": ("tvm.ir",),
    "tvm.ir.op": ("tvm.ir",),
    "tvm.ir.transform": ("tenloom.transform",),
    "tvm.nd": (_RUNTIME, "tenloom.nd"),
    "tvm.relax": ("tenloom.relax",),
    "tvm.relax.block_builder": ("tvm.relax",),
    "tvm.relax.op": (f"{_RELAX}:OPERATORS", "tenloom.relax.op"),
    "tvm.relax.op.nn": (f"{_RELAX}:LAYERS",),
    "tvm.runtime": (_RUNTIME, "tenloom.runtime", "tvm.nd"),
    "tvm.runtime.module": ("tvm.runtime",),
    "tvm.runtime.ndarray": ("tvm.nd",),
    "tvm.script": ("tenloom.script",),
    "tvm.script.parser": ("tvm.script",),
    "tvm.script.relax": ("tvm.relax.op", "tenloom.script.relax"),
    "tvm.support": (),
    "tvm.target": (_TARGETS, "tenloom.target"),
    "tvm.target.codegen": (_TARGETS,),
    "tvm.target.target": ("tvm.target",),
    "tvm.te": ("tenloom.compat.te.tiles", "tenloom.te", "tvm.tir"),
    "tvm.te.hybrid": ("tenloom.compat.te.hybrid",),
    "tvm.te.operation": ("tvm.te",),
    "tvm.te.schedule": ("tenloom.compat.te.tiles", "tenloom.te.schedule", _LOWERING, "tvm.te"),
    "tvm.te.tag": ("tvm.te",),
    "tvm.te.tensor": ("tvm.te",),
    "tvm.te.tensor_intrin": ("tvm.te",),
    "tvm.testing": ("tenloom.testing", "tenloom.compat.testing"),
    "tvm.testing.utils": ("tvm.testing",),
    "tvm.tir": (_POINTERS, "tenloom.tir"),
    "tvm.tir.analysis": (),
    "tvm.tir.buffer": ("tvm.tir",),
    "tvm.tir.expr": ("tvm.tir",),
    "tvm.tir.function": ("tvm.tir",),
    "tvm.tir.generic": ("tvm.tir",),
    "tvm.tir.ir_builder": ("tenloom.compat.tir.ir_builder",),
    "tvm.tir.op": ("tvm.tir",),
    "tvm.tir.stmt": ("tvm.tir",),
    "tvm.tir.transform": ("tenloom.tir.transform", _PASSES),
    "tvm.topi": ("tenloom.compat.topi.operators", _DEFAULTS, "tenloom.topi"),
    "tvm.topi.cpp": ("tvm.topi",),
    "tvm.topi.cuda": (f"{_SCHEDULES}:GPU", "tvm.topi.nn", "tvm.topi"),
    "tvm.topi.generic": (f"{_SCHEDULES}:CURRENT",),
    "tvm.topi.generic.nn": ("tvm.topi.generic",),
    "tvm.topi.image": (),
    "tvm.topi.nn": ("tenloom.compat.topi.layers", "tenloom.topi.nn"),
    "tvm.topi.nn.utils": ("tenloom.topi.nn.utils",),
    "tvm.topi.testing": (_SCHEDULES, "tenloom.compat.topi.references", "tenloom.topi.testing"),
    **{f"tvm.topi.{x}": ("tvm.topi",) for x in ("broadcast", "math", "reduction", "transform")},
    "tvm.topi.x86": (f"{_SCHEDULES}:CPU", "tvm.topi.nn", "tvm.topi"),
    "tvm.transform": ("tenloom.transform",),
    # TVM 0.6 and 0.7.
    "tvm.api": ("tvm",),
    "tvm.build_module": ("tvm",),
    "tvm.codegen": (_TARGETS,),
    "tvm.contrib.util": ("tenloom.contrib.utils",),
    "tvm.expr": ("tvm.tir",),
    "tvm.generic": ("tvm.tir",),
    "tvm.hybrid": ("tvm.te.hybrid",),
    "tvm.intrin": ("tvm.tir",),
    "tvm.ir_pass": ("tenloom.compat.tir.ir_pass",),
    "tvm.make": ("tvm.tir",),
    "tvm.module": ("tvm.runtime",),
    "tvm.ndarray": ("tvm.nd",),
    "tvm.schedule": ("tvm.te.schedule",),
    "tvm.stmt": ("tvm.tir",),
    "tvm.tag": ("tvm.te",),
    "tvm.tensor": ("tvm.te",),
    "tvm.tir.ir_pass": ("tvm.ir_pass",),
    "tvm.topi.nn.util": ("tenloom.topi.nn.utils",),
    "tvm.topi.util": ("tenloom.topi.utils",),
}

RENAMED = {
    "tvm.__version__": f"{_LOWERING}:VERSION",
    "tvm.compile": f"{_RELAX}:compile",
    "tvm.lower": f"{_LOWERING}:lower",
    **{f"tvm.{x}.IterVar": f"{_OLD}:IterVar" for x in ("te", "te.schedule", "tir")},
    "tvm.tir.Call": f"{_RULES}:AnyCall",
    "tvm.runtime.system_lib": f"{_LOWERING}:system_lib",
    **{f"tvm.{x}.build_module": f"{_LOWERING}:build_module" for x in ("codegen", "target.codegen")},
    "tvm.te.BaseComputeOp": "tenloom.te:ComputeOp",
    "tvm.ir.BaseFunc": "tenloom.ir.function:BaseFunc",
    **{f"tvm.{x}.round": "tenloom.topi.elementwise:round_away" for x in ("te", "tir", "topi")},
    **{
        f"tvm.{x}.{y}": f"{_DEFAULTS}:{y}_reducer"
        for x in ("te", "tir")
        for y in ("sum", "max", "min")
    },
    **{f"tvm.topi.image.resize{n}d": f"{_DEFAULTS}:resize{n}d" for n in "123"},
    "tvm.relax.BlockBuilder": f"{_RELAX}:BlockBuilder",
    "tvm.script.from_source": f"{_RELAX}:from_source",
    "tvm.script.relax.function": f"{_RELAX}:function",
    "tvm.build": f"{_LOWERING}:build",
    "tvm.contrib.cblas.batch_matmul": f"{_CONTRIB}:batch_matmul",
    "tvm.contrib.cblas.matmul": f"{_CONTRIB}:matmul",
    "tvm.contrib.dlpack.to_pytorch_func": f"{_CONTRIB}:to_pytorch_func",
    "tvm.contrib.pickle_memoize.memoize": f"{_CONTRIB}:memoize",
    **{
        f"tvm.contrib.nvcc.{name}": f"{_CONTRIB}:{name}"
        for name in ("have_bf16", "have_fp16", "have_int8", "parse_compute_version")
    },
    **{f"tvm.ir.{x}": f"{_RULES}:{x}" for x in ("register_intrin_lowering", "register_op_attr")},
    **{
        f"{x}.list_global_func_names": "tenloom.runtime.registry:list_global_func_names"
        for x in ("tvm", "tvm._ffi", "tvm._ffi.registry")
    },
    "tvm.target.Target": f"{_TARGETS}:TargetClass",
    "tvm.support.libinfo": f"{_TARGETS}:libinfo",
    "tvm.runtime.const": f"{_OLD}:const",
    **{f"tvm.{x}.const": f"{_OLD}:const" for x in ("te", "tir")},
    **{f"tvm.{x}.{y}": f"{_OLD}:{y}_of" for x in ("te", "tir") for y in ("all", "any")},
    "tvm.tir.StringImm": "tenloom.ir.support.containers:String",
    "tvm.runtime.String": "tenloom.ir.support.containers:String",
    "tvm.tir.CallEffectKind": f"{_RULES}:CallEffectKind",
    "tvm.tir.call_intrin": f"{_RULES}:call_intrin",
    "tvm.te.Operation": "tenloom.tensor.tensor:Operation",
    "tvm.te.TensorIntrin": "tenloom.tensor.intrinsic:TensorIntrin",
    "tvm.te.convert": "tenloom.runtime:convert",
    "tvm.te.decl_tensor_intrin": f"{_OLD}:decl_tensor_intrin",
    **{f"tvm.tir.analysis.{x}": f"{_ANALYSIS}:{x}" for x in ("expr_deep_equal", "undefined_vars")},
    "tvm.arith.detect_linear_equation": f"{_ANALYSIS}:detect_linear_equation",
    "tvm.tir.stmt_list": f"{_ANALYSIS}:stmt_list",
    "tvm.tir.AttrStmt": f"{_OLD}:AttrStmt",
    **{f"tvm.{x}.TensorSlice": f"{_OLD}:TensorSlice" for x in ("te", "tensor")},
    **{f"tvm.{x}.PrintIR": f"{_PASSES}:PrintIR" for x in ("transform", "ir.transform")},
    "tvm.instrument.pass_instrument": f"{_PASSES}:pass_instrument",
    "tvm.tir.generic.cast": "tenloom.ir.ops:astype",
    "tvm.tir.generic.divide": "tenloom.ir.ops:truncdiv",
    **{f"tvm.topi.fast_{x}": f"tenloom.topi:{x}" for x in ("erf", "exp", "tanh")},
    "tvm.topi.generic.default_schedule": f"{_SCHEDULES}:default_schedule",
    "tvm.topi.nn.fast_softmax": "tenloom.topi.nn:softmax",
    # TVM 0.6 and 0.7.
    **{
        f"tvm.topi.broadcast_{name[:3]}": f"tenloom.topi:{name}"
        for name in ("add", "subtract", "multiply", "divide")
    },
    "tvm.Range": "tenloom.ir:Range",
    "tvm.build_config": f"{_OLD}:build_config",
    "tvm.expr.Expr": "tenloom.tir:PrimExpr",
    "tvm.expr.UIntImm": "tenloom.tir:IntImm",
    "tvm.generic.cast": "tenloom.ir.ops:astype",
    "tvm.ir_pass.CanonicalSimplify": f"{_OLD}:simplify",
    "tvm.ir_pass.Equal": f"{_ANALYSIS}:expr_deep_equal",
    "tvm.ir_pass.IRTransform": "tenloom.tir.stmt_functor:ir_transform",
    "tvm.ir_pass.PostOrderVisit": "tenloom.tir.stmt_functor:post_order_visit",
    "tvm.ir_pass.Simplify": f"{_OLD}:simplify",
    "tvm.ir_pass.Substitute": "tenloom.tir.stmt_functor:substitute",
    "tvm.current_build_config": "tenloom.transform:PassContext.current",
    "tvm.load_json": "tenloom.ir:load_json",
    "tvm.make.Block": "tenloom.tir:stmt_seq",
    "tvm.make.static_cast": "tenloom.ir.ops:cast",
    "tvm.make.range_by_min_extent": "tenloom.ir:Range.from_min_extent",
    "tvm.make.stmt_seq": "tenloom.tir:stmt_seq",
    "tvm.module.load": "tenloom.runtime:load_module",
    "tvm.save_json": "tenloom.ir:save_json",
    "tvm.select": "tenloom.tir:Select",
    "tvm.target.build_config": f"{_OLD}:build_config",
    "tvm.target.create": "tenloom.target:Target",
    "tvm.target.current_target": "tenloom.target:Target.current",
    "tvm.tir.For": f"{_OLD}:For",
    "tvm.tir.call_pure_intrin": f"{_RULES}:call_intrin",
    **{
        f"{x}.register_intrin_rule": f"{_RULES}:register_intrin_rule" for x in ("tvm", "tvm.target")
    },
    **{f"tvm.{x}": f"tenloom.ir.dtype:{x.upper()}" for x in ("float32", "int32", "handle")},
}

_GRAPHS = "Build graphs with relax, or chain topi's operators and call tl.autoschedule."
_TUNING = "Use tl.tune to search for a schedule, or tl.autoschedule to get one at once."
_REMOTE = "Build with -mtriple, copy what export_library wrote, and load it there."
_BLOCKS = "Schedule with te.create_schedule and its stages, or with tl.autoschedule."
_NVCC = "Building for 'cuda' compiles with NVRTC, and get_source() gives the code."
_VENDORS = "tenloom calls no vendor's library. Use topi's operator with tl.autoschedule."

# What is left out on purpose, and tenloom's way to the same end.
LEFT_OUT = {
    "tvm.auto_scheduler": _TUNING,
    "tvm.autotvm": _TUNING,
    "tvm.contrib.graph_executor": _GRAPHS,
    "tvm.contrib.graph_runtime": _GRAPHS,
    "tvm.contrib.ndk": _REMOTE,
    "tvm.contrib.nvcc.compile_cuda": _NVCC,
    "tvm.contrib.tedd": "tl.explain_bounds(s) shows a schedule's stages and their loops.",
    **{f"tvm.contrib.{x}": _VENDORS for x in ("cublas", "cudnn", "dnnl", "mkl", "nnpack")},
    "tvm.dlight": _TUNING,
    "tvm.meta_schedule": _TUNING,
    "tvm.micro": _REMOTE,
    "tvm.relay": _GRAPHS,
    "tvm.rpc": _REMOTE,
    "tvm.tir.Schedule": _BLOCKS,
    "tvm.tir.TensorIntrin": "Use te.decl_tensor_intrin, and a stage's tensorize.",
    "tvm.tir.schedule": _BLOCKS,
    "tvm.tir.tensor_intrin": "Use those in tl.intrinsics, or te.decl_tensor_intrin.",
}
