; Repeating a call of a function under `jit`, with no Python code and no checks but one: that the
; arguments are like those of a call that succeeded. `shortcut.py` builds all that is read here.
;
; A shortcut is a tuple: (the table, the guard or None, the functions that make the results, what
; puts those in their container or None for a single one, what must stay alive).

%Table = type {
  ptr,  ; 0: i32 run(ptr slots, ptr failure)
  ptr,  ; 1: the first node
  i64,  ; 2: slots
  [0 x i64]  ; 3: what they hold, but for the addresses and the floats
}
; The nodes describe the tuple of arguments, each container before its items, and then the results.
%Node = type {
  ptr,  ; 0: i1 match(ptr object, ptr node, ptr cursor, ptr slots)
  ptr,  ; 1: the object's type
  ptr,  ; 2: a constant; the NumPy or DLPack type of the elements
  i64,  ; 3: a tuple's length; an array's rank
  i64,  ; 4: the slot
  i64,  ; 5: the bytes from an array's first element to its lowest
  i64,  ; 6: the bits that are clear in an aligned address
  ptr   ; 7: the extents, and then the strides
}
%Python = type {
  ptr,  ; 0: the usual `tp_call` of a function under `jit`
  ptr,  ; 1: "_shortcuts"
  ptr   ; 2: what lists the pass contexts that are entered
}
%Torch = type {
  ptr,  ; 0: i32 dltensor_from_py_object_no_sync(ptr tensor, ptr out)
  ptr,  ; 1: torch.Tensor.is_neg
  ptr,  ; 2: "requires_grad"
  ptr   ; 3: torch.is_grad_enabled
}
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; As in `call.ll`.
%DLTensor = type { i64, i32, i32, i32, i32, ptr, ptr, i64 }  ; As in `torch.ll`.
; What `tenloom_new_array` makes.
%New = type {
  ptr,  ; 0: the NumPy type of the elements
  i64,  ; 1: the rank
  ptr,  ; 2: null, or the NumPy type of a byte if the array is to start on a cache line
  i64,  ; 3: the bytes that this takes
  [0 x i64]  ; 4: the extents, and then the strides
}

@tenloom_header = global i64 0  ; The size of an object's header, which ends with its type.
@tenloom_python = global %Python zeroinitializer
@tenloom_torch = global %Torch zeroinitializer
@PyArray_Type = external global i8
@_Py_NoneStruct = external global i8
@_Py_FalseStruct = external global i8

; The `tp_call` of a function under `jit`. It tries each shortcut, and then the usual way.
define ptr @tenloom_call_jitted(ptr %self, ptr %args, ptr %keywords) nounwind {
entry:
  %is.positional = icmp eq ptr %keywords, null
  br i1 %is.positional, label %check.contexts, label %count.keywords
count.keywords:
  %named = call i64 @PyDict_Size(ptr %keywords)
  %are.none = icmp eq i64 %named, 0
  br i1 %are.none, label %check.contexts, label %usual
check.contexts:
  %list.contexts = load ptr, ptr getelementptr (%Python, ptr @tenloom_python, i64 0, i32 2)
  %contexts = call ptr @PyObject_CallNoArgs(ptr %list.contexts)
  %entered = call i32 @truth(ptr %contexts)
  switch i32 %entered, label %raised [ i32 0, label %find i32 1, label %usual ]
find:
  %name = load ptr, ptr getelementptr (%Python, ptr @tenloom_python, i64 0, i32 1)
  %shortcuts = call ptr @PyObject_GetAttr(ptr %self, ptr %name)
  %missing = icmp eq ptr %shortcuts, null
  br i1 %missing, label %raised, label %count
count:
  %length = call i64 @PyTuple_Size(ptr %shortcuts)
  br label %next
next:
  %i = phi i64 [ 0, %count ], [ %i.next, %try ]
  %finished = icmp eq i64 %i, %length
  br i1 %finished, label %missed, label %try
try:
  %i.next = add i64 %i, 1
  %shortcut = call ptr @PyTuple_GetItem(ptr %shortcuts, i64 %i)
  %result = call ptr @repeat(ptr %shortcut, ptr %args)
  %misses = icmp eq ptr %result, @_Py_NoneStruct
  br i1 %misses, label %next, label %done
done:
  call void @Py_DecRef(ptr %shortcuts)
  ret ptr %result
missed:
  call void @Py_DecRef(ptr %shortcuts)
  br label %usual
usual:
  %call = load ptr, ptr @tenloom_python
  %given = call ptr %call(ptr %self, ptr %args, ptr %keywords)
  ret ptr %given
raised:
  ret ptr null
}

; The call's result, null if an exception is set, or a borrowed None if the shortcut does not fit.
define internal ptr @repeat(ptr %shortcut, ptr %args) nounwind {
entry:
  %failure = alloca [16 x i64], align 16
  %cursor = alloca ptr
  %table.bytes = call ptr @PyTuple_GetItem(ptr %shortcut, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %table.bytes)
  %nodes.field = getelementptr %Table, ptr %table, i64 0, i32 1
  %nodes = load ptr, ptr %nodes.field
  store ptr %nodes, ptr %cursor
  %slot.count.field = getelementptr %Table, ptr %table, i64 0, i32 2
  %slot.count = load i64, ptr %slot.count.field
  %slots = alloca i64, i64 %slot.count
  %known = getelementptr %Table, ptr %table, i64 0, i32 3
  %slot.bytes = mul i64 %slot.count, 8
  call ptr @memcpy(ptr %slots, ptr %known, i64 %slot.bytes)
  %fits = call i1 @matches(ptr %args, ptr %cursor, ptr %slots)
  br i1 %fits, label %find.guard, label %miss
find.guard:
  %guard = call ptr @PyTuple_GetItem(ptr %shortcut, i64 1)
  %unguarded = icmp eq ptr %guard, @_Py_NoneStruct
  br i1 %unguarded, label %prepare, label %check.guard
check.guard:
  %verdict = call ptr @PyObject_CallOneArg(ptr %guard, ptr %args)
  %holds = call i32 @truth(ptr %verdict)
  switch i32 %holds, label %raised [ i32 0, label %miss i32 1, label %prepare ]
prepare:
  %makers = call ptr @PyTuple_GetItem(ptr %shortcut, i64 2)
  %count = call i64 @PyTuple_Size(ptr %makers)
  %results = call ptr @PyTuple_New(i64 %count)
  %no.results = icmp eq ptr %results, null
  br i1 %no.results, label %raised, label %next
next:
  %i = phi i64 [ 0, %prepare ], [ %i.next, %place ]
  %are.made = icmp eq i64 %i, %count
  br i1 %are.made, label %run, label %allocate
allocate:
  %i.next = add i64 %i, 1
  %make = call ptr @PyTuple_GetItem(ptr %makers, i64 %i)
  %made = call ptr @PyObject_CallNoArgs(ptr %make)
  %exhausted = icmp eq ptr %made, null
  br i1 %exhausted, label %leave, label %place
place:
  call i32 @PyTuple_SetItem(ptr %results, i64 %i, ptr %made)
  %usable = call i1 @matches(ptr %made, ptr %cursor, ptr %slots)
  br i1 %usable, label %next, label %leave
run:
  store [16 x i64] zeroinitializer, ptr %failure
  %code = load ptr, ptr %table
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %code(ptr %slots, ptr %failure)
  call void @PyEval_RestoreThread(ptr %thread)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %collect, label %leave  ; The usual way fails too, and says why.
collect:
  %pack = call ptr @PyTuple_GetItem(ptr %shortcut, i64 3)
  %is.single = icmp eq ptr %pack, @_Py_NoneStruct
  br i1 %is.single, label %single, label %several
single:
  %first = call ptr @PyTuple_GetItem(ptr %results, i64 0)
  call void @Py_IncRef(ptr %first)
  br label %leave
several:
  %packed = call ptr @PyObject_CallOneArg(ptr %pack, ptr %results)
  br label %leave
leave:
  %result = phi ptr [ null, %allocate ], [ @_Py_NoneStruct, %place ], [ @_Py_NoneStruct, %run ],
    [ %first, %single ], [ %packed, %several ]
  call void @Py_DecRef(ptr %results)
  ret ptr %result
miss:
  ret ptr @_Py_NoneStruct
raised:
  ret ptr null
}

; Whether %object is what the node at %cursor describes. The cursor moves on, and a slot is filled.
define internal i1 @matches(ptr %object, ptr %cursor, ptr %slots) nounwind {
entry:
  %node = load ptr, ptr %cursor
  %following = getelementptr %Node, ptr %node, i64 1
  store ptr %following, ptr %cursor
  %body = call ptr @body(ptr %object)
  %type.field = getelementptr ptr, ptr %body, i64 -1
  %type = load ptr, ptr %type.field
  %wanted.type.field = getelementptr %Node, ptr %node, i64 0, i32 1
  %wanted.type = load ptr, ptr %wanted.type.field
  %same.type = icmp eq ptr %type, %wanted.type
  br i1 %same.type, label %details, label %no
details:
  %match = load ptr, ptr %node
  %fits = call i1 %match(ptr %object, ptr %node, ptr %cursor, ptr %slots)
  ret i1 %fits
no:
  ret i1 false
}

define i1 @tenloom_match_tuple(ptr %object, ptr %node, ptr %cursor, ptr %slots) nounwind {
entry:
  %length = call i64 @PyTuple_Size(ptr %object)
  %wanted.length.field = getelementptr %Node, ptr %node, i64 0, i32 3
  %wanted.length = load i64, ptr %wanted.length.field
  %same.length = icmp eq i64 %length, %wanted.length
  br i1 %same.length, label %next, label %no
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %item ]
  %finished = icmp eq i64 %i, %length
  br i1 %finished, label %yes, label %item
item:
  %i.next = add i64 %i, 1
  %part = call ptr @PyTuple_GetItem(ptr %object, i64 %i)
  %fits = call i1 @matches(ptr %part, ptr %cursor, ptr %slots)
  br i1 %fits, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define i1 @tenloom_match_same(ptr %object, ptr %node, ptr %cursor, ptr %slots) nounwind {
  %constant.field = getelementptr %Node, ptr %node, i64 0, i32 2
  %constant = load ptr, ptr %constant.field
  %same = icmp eq ptr %object, %constant
  ret i1 %same
}

; For built-in types, whose comparison cannot raise.
define i1 @tenloom_match_equal(ptr %object, ptr %node, ptr %cursor, ptr %slots) nounwind {
  %constant.field = getelementptr %Node, ptr %node, i64 0, i32 2
  %constant = load ptr, ptr %constant.field
  %verdict = call i32 @PyObject_RichCompareBool(ptr %object, ptr %constant, i32 2)  ; Py_EQ
  %equal = icmp eq i32 %verdict, 1
  ret i1 %equal
}

define i1 @tenloom_match_float(ptr %object, ptr %node, ptr %cursor, ptr %slots) nounwind {
  %value = call double @PyFloat_AsDouble(ptr %object)
  %place.field = getelementptr %Node, ptr %node, i64 0, i32 4
  %place = load i64, ptr %place.field
  %slot = getelementptr i64, ptr %slots, i64 %place
  store double %value, ptr %slot
  ret i1 true
}

define i1 @tenloom_match_numpy(ptr %object, ptr %node, ptr %cursor, ptr %slots) nounwind {
entry:
  %array = call ptr @body(ptr %object)
  %descr.field = getelementptr %Array, ptr %array, i64 0, i32 5
  %descr = load ptr, ptr %descr.field
  %same.dtype = call i1 @tenloom_match_equal(ptr %descr, ptr %node, ptr null, ptr null)
  br i1 %same.dtype, label %layout, label %no
layout:
  %start = load i64, ptr %array
  %rank.field = getelementptr %Array, ptr %array, i64 0, i32 1
  %rank = load i32, ptr %rank.field
  %extents.field = getelementptr %Array, ptr %array, i64 0, i32 2
  %extents = load ptr, ptr %extents.field
  %strides.field = getelementptr %Array, ptr %array, i64 0, i32 3
  %strides = load ptr, ptr %strides.field
  %fits = call i1 @lies(ptr %node, ptr %slots, i64 %start, i32 %rank, ptr %extents, ptr %strides)
  ret i1 %fits
no:
  ret i1 false
}

; A tensor that has just been made.
define i1 @tenloom_match_result(ptr %object, ptr %node, ptr %cursor, ptr %slots) nounwind {
entry:
  %tensor = alloca %DLTensor, align 8
  %export = load ptr, ptr @tenloom_torch
  %error = call i32 %export(ptr %object, ptr %tensor)
  %exported = icmp eq i32 %error, 0
  br i1 %exported, label %check.kind, label %clear
check.kind:
  %data = load i64, ptr %tensor
  %has.memory = icmp ne i64 %data, 0
  %device.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 1
  %device = load i32, ptr %device.field
  %on.cpu = icmp eq i32 %device, 1
  %dtype.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 4
  %dtype = load i32, ptr %dtype.field
  %wanted.dtype.field = getelementptr %Node, ptr %node, i64 0, i32 2
  %wanted.dtype = load i32, ptr %wanted.dtype.field
  %same.dtype = icmp eq i32 %dtype, %wanted.dtype
  %reachable = and i1 %has.memory, %on.cpu
  %same.kind = and i1 %reachable, %same.dtype
  br i1 %same.kind, label %layout, label %no
layout:
  %offset.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 7
  %offset = load i64, ptr %offset.field
  %start = add i64 %data, %offset
  %rank.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 3
  %rank = load i32, ptr %rank.field
  %extents.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 5
  %extents = load ptr, ptr %extents.field
  %strides.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 6
  %strides = load ptr, ptr %strides.field
  %fits = call i1 @lies(ptr %node, ptr %slots, i64 %start, i32 %rank, ptr %extents, ptr %strides)
  ret i1 %fits
clear:
  call void @PyErr_Clear()
  br label %no
no:
  ret i1 false
}

; An argument must also have no pending negation, which the export drops, and need no gradient.
define i1 @tenloom_match_tensor(ptr %object, ptr %node, ptr %cursor, ptr %slots) nounwind {
entry:
  %fits = call i1 @tenloom_match_result(ptr %object, ptr %node, ptr %cursor, ptr %slots)
  br i1 %fits, label %check.sign, label %no
check.sign:
  %is_neg = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 1)
  %negated = call ptr @PyObject_CallOneArg(ptr %is_neg, ptr %object)
  %sign = call i32 @truth(ptr %negated)
  switch i32 %sign, label %clear [ i32 0, label %check.grad ]
check.grad:
  %grad.name = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 2)
  %requires.grad = call ptr @PyObject_GetAttr(ptr %object, ptr %grad.name)
  %tracked = call i32 @truth(ptr %requires.grad)
  switch i32 %tracked, label %clear [ i32 0, label %yes i32 1, label %check.mode ]
check.mode:
  %is_grad_enabled = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 3)
  %mode = call ptr @PyObject_CallNoArgs(ptr %is_grad_enabled)
  %records = call i32 @truth(ptr %mode)
  switch i32 %records, label %clear [ i32 0, label %yes ]
yes:
  ret i1 true
clear:
  call void @PyErr_Clear()
  br label %no
no:
  ret i1 false
}

; Whether an array is aligned, and has the node's extents and strides. If so, its slot is filled.
define internal i1 @lies(
  ptr %node, ptr %slots, i64 %start, i32 %axes, ptr %extents, ptr %strides
) nounwind {
entry:
  %rank = zext i32 %axes to i64
  %wanted.rank.field = getelementptr %Node, ptr %node, i64 0, i32 3
  %wanted.rank = load i64, ptr %wanted.rank.field
  %same.rank = icmp eq i64 %rank, %wanted.rank
  %low.bits.field = getelementptr %Node, ptr %node, i64 0, i32 6
  %low.bits = load i64, ptr %low.bits.field
  %misalignment = and i64 %start, %low.bits
  %aligned = icmp eq i64 %misalignment, 0
  %usable = and i1 %same.rank, %aligned
  br i1 %usable, label %compare, label %no
compare:
  %wanted.field = getelementptr %Node, ptr %node, i64 0, i32 7
  %wanted.extents = load ptr, ptr %wanted.field
  %wanted.strides = getelementptr i64, ptr %wanted.extents, i64 %rank
  %bytes = mul i64 %rank, 8
  %extents.differ = call i32 @memcmp(ptr %extents, ptr %wanted.extents, i64 %bytes)
  %strides.differ = call i32 @memcmp(ptr %strides, ptr %wanted.strides, i64 %bytes)
  %difference = or i32 %extents.differ, %strides.differ
  %same = icmp eq i32 %difference, 0
  br i1 %same, label %fill, label %no
fill:
  %distance.field = getelementptr %Node, ptr %node, i64 0, i32 5
  %distance = load i64, ptr %distance.field
  %lowest = add i64 %start, %distance
  %place.field = getelementptr %Node, ptr %node, i64 0, i32 4
  %place = load i64, ptr %place.field
  %slot = getelementptr i64, ptr %slots, i64 %place
  store i64 %lowest, ptr %slot
  ret i1 true
no:
  ret i1 false
}

; A METH_NOARGS function that makes an unwritten NumPy array. Its `self` starts with a %New.
define ptr @tenloom_new_array(ptr %self, ptr %nothing) nounwind {
entry:
  %new.bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %new = call ptr @PyBytes_AsString(ptr %new.bytes)
  %descr = load ptr, ptr %new
  %rank.field = getelementptr %New, ptr %new, i64 0, i32 1
  %rank = load i64, ptr %rank.field
  %axes = trunc i64 %rank to i32
  %extents = getelementptr %New, ptr %new, i64 0, i32 4
  %strides = getelementptr i64, ptr %extents, i64 %rank
  %byte.field = getelementptr %New, ptr %new, i64 0, i32 2
  %byte = load ptr, ptr %byte.field
  %is.plain = icmp eq ptr %byte, null
  br i1 %is.plain, label %plain, label %store
plain:
  %own = call ptr @array(ptr %descr, i32 %axes, ptr %extents, ptr %strides, ptr null, i32 0)
  ret ptr %own
store:
  %size.field = getelementptr %New, ptr %new, i64 0, i32 3
  %storage = call ptr @array(ptr %byte, i32 1, ptr %size.field, ptr null, ptr null, i32 0)
  %exhausted = icmp eq ptr %storage, null
  br i1 %exhausted, label %raised, label %view
view:
  %fields = call ptr @body(ptr %storage)
  %start = load i64, ptr %fields
  %beyond = add i64 %start, 63
  %line = and i64 %beyond, -64
  %data = inttoptr i64 %line to ptr
  ; The flag is WRITEABLE.
  %result = call ptr @array(ptr %descr, i32 %axes, ptr %extents, ptr %strides, ptr %data, i32 u0x400)
  %refused = icmp eq ptr %result, null
  br i1 %refused, label %drop, label %attach
attach:
  call i32 @PyArray_SetBaseObject(ptr %result, ptr %storage)
  ret ptr %result
drop:
  call void @Py_DecRef(ptr %storage)
  br label %raised
raised:
  ret ptr null
}

define internal ptr @array(
  ptr %descr, i32 %axes, ptr %extents, ptr %strides, ptr %data, i32 %flags
) nounwind {
  call void @Py_IncRef(ptr %descr)
  %array = call ptr @PyArray_NewFromDescr(
    ptr @PyArray_Type, ptr %descr, i32 %axes, ptr %extents, ptr %strides, ptr %data, i32 %flags,
    ptr null
  )
  ret ptr %array
}

; What follows an object's header.
define internal ptr @body(ptr %object) nounwind {
  %header = load i64, ptr @tenloom_header
  %body = getelementptr i8, ptr %object, i64 %header
  ret ptr %body
}

; 1 or 0 for what a call gave, which is dropped, or -1 if it raised.
define internal i32 @truth(ptr %object) nounwind {
entry:
  %failed = icmp eq ptr %object, null
  br i1 %failed, label %raised, label %test
test:
  %truth = call i32 @PyObject_IsTrue(ptr %object)
  call void @Py_DecRef(ptr %object)
  ret i32 %truth
raised:
  ret i32 -1
}

declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare ptr @PyBytes_AsString(ptr)
declare i64 @PyDict_Size(ptr)
declare void @PyErr_Clear()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_IsTrue(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)
