; The METH_O function that repeats a call of a function under `jit`, on other PyTorch tensors of the
; same shapes. It takes the tuple of arguments, and gives the result, or None if they do not fit.
; It is compiled with `torch.ll`. `fastcall.py` builds its `self`: (the kernel's own `self`,
; the layout, the function that makes the result, the guard or None, what lists the pass contexts).

%Table = type { i64, i64, ptr, ptr, [7 x ptr], [0 x %Parameter] }  ; As in `call.ll`.
; The layout's next word, and the next parameter, slot and shape.
%Cursor = type { ptr, ptr, ptr, ptr }

@_Py_NoneStruct = external global i8

define ptr @tenloom_shortcut(ptr %self, ptr %args) nounwind {
entry:
  %failure = alloca [16 x i64], align 16
  %cursor = alloca %Cursor
  %end = alloca i64
  %kernel = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table.bytes = call ptr @PyTuple_GetItem(ptr %kernel, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %table.bytes)
  %layout.bytes = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %layout = call ptr @PyBytes_AsString(ptr %layout.bytes)
  %slot.count.field = getelementptr %Table, ptr %table, i64 0, i32 1
  %slot.count = load i64, ptr %slot.count.field
  %slots = alloca i64, i64 %slot.count
  %shapes = alloca ptr, i64 %slot.count
  %parameters = getelementptr %Table, ptr %table, i64 0, i32 5
  %parameter.field = getelementptr %Cursor, ptr %cursor, i64 0, i32 1
  %slot.field = getelementptr %Cursor, ptr %cursor, i64 0, i32 2
  %shape.field = getelementptr %Cursor, ptr %cursor, i64 0, i32 3
  store ptr %layout, ptr %cursor
  store ptr %parameters, ptr %parameter.field
  store ptr %slots, ptr %slot.field
  store ptr %shapes, ptr %shape.field
  %fits = call i1 @matches(ptr %args, ptr %cursor)
  br i1 %fits, label %check.contexts, label %miss
check.contexts:
  %list.contexts = call ptr @PyTuple_GetItem(ptr %self, i64 4)
  %contexts = call ptr @PyObject_CallNoArgs(ptr %list.contexts)
  %entered = call i32 @truth(ptr %contexts)
  switch i32 %entered, label %raised [ i32 0, label %find.guard i32 1, label %miss ]
find.guard:
  %guard = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  %unguarded = icmp eq ptr %guard, @_Py_NoneStruct
  br i1 %unguarded, label %allocate, label %check.guard
check.guard:
  %verdict = call ptr @PyObject_CallOneArg(ptr %guard, ptr %args)
  %holds = call i32 @truth(ptr %verdict)
  switch i32 %holds, label %raised [ i32 0, label %miss i32 1, label %allocate ]
allocate:
  %make = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %result = call ptr @PyObject_CallNoArgs(ptr %make)
  %exhausted = icmp eq ptr %result, null
  br i1 %exhausted, label %raised, label %identify
identify:
  %type = call ptr @PyObject_Type(ptr %result)
  call void @Py_DecRef(ptr %type)
  %known = call i1 @is_tensor(ptr %type)
  br i1 %known, label %unpack, label %drop
unpack:
  %parameter = load ptr, ptr %parameter.field
  %slot = load ptr, ptr %slot.field
  %shape = load ptr, ptr %shape.field
  %usable = call i1 @exported(ptr %parameter, ptr %result, ptr %slot, ptr %shape, ptr %end)
  br i1 %usable, label %solve, label %drop
solve:
  %solve.field = getelementptr %Table, ptr %table, i64 0, i32 2
  %solver = load ptr, ptr %solve.field
  %solved = call i1 %solver(ptr %slots, ptr %shapes)
  br i1 %solved, label %run, label %drop
run:
  store [16 x i64] zeroinitializer, ptr %failure
  %run.field = getelementptr %Table, ptr %table, i64 0, i32 3
  %code = load ptr, ptr %run.field
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %code(ptr %slots, ptr %failure)
  call void @PyEval_RestoreThread(ptr %thread)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %done, label %drop  ; The usual way fails too, and says why.
done:
  ret ptr %result
drop:
  call void @Py_DecRef(ptr %result)
  br label %miss
miss:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
raised:
  ret ptr null
}

; Whether %arg is what the layout has next. For a tuple, that is its type, its length and its items.
; For a tensor, it is null and its extents. A tensor goes in the next slot, and must need no gradient.
define internal i1 @matches(ptr %arg, ptr %cursor) nounwind {
entry:
  %end = alloca i64
  %words = load ptr, ptr %cursor
  %wanted.type = load ptr, ptr %words
  %details = getelementptr i64, ptr %words, i64 1
  %wants.tensor = icmp eq ptr %wanted.type, null
  br i1 %wants.tensor, label %tensor, label %tuple
tuple:
  %type = call ptr @PyObject_Type(ptr %arg)
  call void @Py_DecRef(ptr %type)
  %same.type = icmp eq ptr %type, %wanted.type
  br i1 %same.type, label %check.length, label %no
check.length:
  %length = call i64 @PyTuple_Size(ptr %arg)
  %wanted.length = load i64, ptr %details
  %items = getelementptr i64, ptr %words, i64 2
  store ptr %items, ptr %cursor
  %same.length = icmp eq i64 %length, %wanted.length
  br i1 %same.length, label %next, label %no
next:
  %i = phi i64 [ 0, %check.length ], [ %i.next, %item ]
  %finished = icmp eq i64 %i, %length
  br i1 %finished, label %yes, label %item
item:
  %i.next = add i64 %i, 1
  %part = call ptr @PyTuple_GetItem(ptr %arg, i64 %i)
  %part.fits = call i1 @matches(ptr %part, ptr %cursor)
  br i1 %part.fits, label %next, label %no
tensor:
  %parameter.field = getelementptr %Cursor, ptr %cursor, i64 0, i32 1
  %slot.field = getelementptr %Cursor, ptr %cursor, i64 0, i32 2
  %shape.field = getelementptr %Cursor, ptr %cursor, i64 0, i32 3
  %parameter = load ptr, ptr %parameter.field
  %slot = load ptr, ptr %slot.field
  %shape = load ptr, ptr %shape.field
  %usable = call i1 @tenloom_tensor(ptr %parameter, ptr %arg, ptr %slot, ptr %shape, ptr %end)
  br i1 %usable, label %check.shape, label %no
check.shape:
  %rank.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 3
  %rank = load i64, ptr %rank.field
  %bytes = mul i64 %rank, 8
  %extents = load ptr, ptr %shape
  %difference = call i32 @memcmp(ptr %extents, ptr %details, i64 %bytes)
  %same.shape = icmp eq i32 %difference, 0
  br i1 %same.shape, label %check.grad, label %no
check.grad:
  %grad.name = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 8)
  %requires.grad = call ptr @PyObject_GetAttr(ptr %arg, ptr %grad.name)
  call void @Py_DecRef(ptr %requires.grad)
  %untracked = icmp eq ptr %requires.grad, @_Py_FalseStruct
  br i1 %untracked, label %advance, label %clear
advance:
  %rest = getelementptr i64, ptr %details, i64 %rank
  %parameter.next = getelementptr %Parameter, ptr %parameter, i64 1
  %slot.next = getelementptr i64, ptr %slot, i64 1
  %shape.next = getelementptr ptr, ptr %shape, i64 1
  store ptr %rest, ptr %cursor
  store ptr %parameter.next, ptr %parameter.field
  store ptr %slot.next, ptr %slot.field
  store ptr %shape.next, ptr %shape.field
  br label %yes
yes:
  ret i1 true
clear:
  call void @PyErr_Clear()
  br label %no
no:
  ret i1 false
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

declare ptr @PyBytes_AsString(ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyObject_IsTrue(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyTuple_Size(ptr)
declare void @Py_IncRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)
