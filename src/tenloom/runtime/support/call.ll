; The METH_FASTCALL function behind every kernel. It makes the usual call without running Python
; code, and hands any other, right or wrong, to the checks in Python. It raises nothing itself.
; `fastcall.py` builds its `self`: (the table, the Python route, the function that reports failure,
; the function that tells autograd of a call, what the collector is given).

%Table = type {
  i64,  ; 0: parameters
  i64,  ; 1: slots, which are the parameters, the sizes, and what the collector reads
  ptr,  ; 2: i1 solve(ptr slots, ptr shapes)
  ptr,  ; 3: i32 run(ptr slots, ptr failure)
  ptr,  ; 4: NumPy's array type
  ptr,  ; 5: tenloom's array type
  i64,  ; 6: the offset of the NumPy array in one of those
  i64,  ; 7: the size of an object's header, which ends with its type
  ptr,  ; 8: tenloom's type for a view of a PyTorch tensor
  ptr,  ; 9: null, or the collector: ptr collect(ptr object, ptr slots) makes a call's result
  ptr,  ; 10: a byte for each output and each parameter: whether they are known to work as one array
  [0 x %Parameter]
}
%Parameter = type {
  i64,  ; 0: 0 for an input array, 1 for an output array, 2 for an integer, 3 for a float
  ptr,  ; 1: the NumPy scalar type of the elements or of the value
  ptr,  ; 2: the DLPack type of the elements; a Python type that the value may have too
  i64,  ; 3: the rank; the least integer
  i64   ; 4: the bytes in an element; the greatest integer; the greatest magnitude, as a double
}

; What follows the header in NumPy's PyArrayObject and PyArray_Descr, which are part of its ABI.
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, nd, dims, strides, base, descr, flags
%Descr = type { ptr, i8, i8, i8 }                    ; typeobj, kind, type, byteorder

; The functions in `torch.ll`, once that is needed.
@tenloom_other_array = global ptr null
@tenloom_recorder = global ptr null
@_Py_NoneStruct = external global i8

define ptr @tenloom_call(ptr %self, ptr %args, i64 %given, ptr %keywords) nounwind {
entry:
  %failure = alloca [16 x i64], align 16
  %has.tensor = alloca i1
  store i1 false, ptr %has.tensor
  %table.bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %table.bytes)
  %count = load i64, ptr %table
  %counted = icmp eq i64 %given, %count
  %is.positional = icmp eq ptr %keywords, null
  %is.usual = and i1 %counted, %is.positional
  br i1 %is.usual, label %frame, label %python
frame:
  %slot.count.field = getelementptr %Table, ptr %table, i64 0, i32 1
  %slot.count = load i64, ptr %slot.count.field
  %slots = alloca i64, i64 %slot.count
  %shapes = alloca ptr, i64 %count
  %ends = alloca i64, i64 %count
  br label %next
next:
  %i = phi i64 [ 0, %frame ], [ %i.next, %array ], [ %i.next, %other ], [ %i.next, %scalar ]
  %unpacked = icmp eq i64 %i, %count
  br i1 %unpacked, label %solve, label %unpack
unpack:
  %i.next = add i64 %i, 1
  %arg.field = getelementptr ptr, ptr %args, i64 %i
  %arg = load ptr, ptr %arg.field
  %slot = getelementptr i64, ptr %slots, i64 %i
  %shape = getelementptr ptr, ptr %shapes, i64 %i
  %end = getelementptr i64, ptr %ends, i64 %i
  %parameter = getelementptr %Table, ptr %table, i64 0, i32 11, i64 %i
  %kind = load i64, ptr %parameter
  %is.array = icmp ult i64 %kind, 2
  br i1 %is.array, label %array, label %scalar
array:
  %array.fits = call i1 @array(
    ptr %table, ptr %parameter, ptr %arg, ptr %slot, ptr %shape, ptr %end, ptr %has.tensor
  )
  br i1 %array.fits, label %next, label %not.numpy
not.numpy:
  %unpacker = load ptr, ptr @tenloom_other_array
  %no.unpacker = icmp eq ptr %unpacker, null
  br i1 %no.unpacker, label %python, label %other
other:
  store i1 true, ptr %has.tensor
  %other.fits = call i1 %unpacker(ptr %parameter, ptr %arg, ptr %slot, ptr %shape, ptr %end)
  br i1 %other.fits, label %next, label %python
scalar:
  store i64 0, ptr %end
  %scalar.fits = call i1 @scalar(ptr %table, ptr %parameter, ptr %arg, ptr %slot)
  br i1 %scalar.fits, label %next, label %python
solve:
  %solve.field = getelementptr %Table, ptr %table, i64 0, i32 2
  %solver = load ptr, ptr %solve.field
  %solved = call i1 %solver(ptr %slots, ptr %shapes)
  br i1 %solved, label %compare, label %python
compare:
  %overlaps = call i1 @overlaps(ptr %table, ptr %slots, ptr %ends)
  br i1 %overlaps, label %python, label %checked
checked:
  %needs.record = load i1, ptr %has.tensor
  br i1 %needs.record, label %find.recorder, label %run
find.recorder:
  %recorder = load ptr, ptr @tenloom_recorder
  %no.recorder = icmp eq ptr %recorder, null
  br i1 %no.recorder, label %python, label %record
record:
  %parameters = getelementptr %Table, ptr %table, i64 0, i32 11
  %record.call = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  %recorded = call i1 %recorder(ptr %parameters, ptr %args, i64 %count, ptr %record.call)
  br i1 %recorded, label %run, label %raised
run:
  call void @llvm.memset.p0.i64(ptr align 16 %failure, i8 0, i64 128, i1 false)
  %run.field = getelementptr %Table, ptr %table, i64 0, i32 3
  %kernel = load ptr, ptr %run.field
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %slots, ptr %failure)
  call void @PyEval_RestoreThread(ptr %thread)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %finish, label %fail
finish:
  %collector.field = getelementptr %Table, ptr %table, i64 0, i32 9
  %collector = load ptr, ptr %collector.field
  %gives.nothing = icmp eq ptr %collector, null
  br i1 %gives.nothing, label %done, label %collect
collect:
  %layout = call ptr @PyTuple_GetItem(ptr %self, i64 4)
  %collected = call ptr %collector(ptr %layout, ptr %slots)
  ret ptr %collected
done:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
fail:
  %report = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %address = call ptr @PyLong_FromVoidPtr(ptr %failure)
  %exhausted = icmp eq ptr %address, null
  br i1 %exhausted, label %raised, label %raise
raise:
  call ptr @PyObject_CallOneArg(ptr %report, ptr %address)
  call void @Py_DecRef(ptr %address)
  br label %raised
raised:
  ret ptr null
python:
  %route = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %result = call ptr @PyObject_Vectorcall(ptr %route, ptr %args, i64 %given, ptr %keywords)
  ret ptr %result
}

; Whether %arg is an array that the kernel can use as it is. If so, store where it starts and ends,
; and where its shape is. A view of a PyTorch tensor sets %has.tensor.
define internal i1 @array(
  ptr %table, ptr %parameter, ptr %arg, ptr %slot, ptr %shape, ptr %end, ptr %has.tensor
) nounwind {
entry:
  %header.field = getelementptr %Table, ptr %table, i64 0, i32 7
  %header = load i64, ptr %header.field
  %type.offset = sub i64 %header, 8
  %arg.type.field = getelementptr i8, ptr %arg, i64 %type.offset
  %arg.type = load ptr, ptr %arg.type.field
  %ndarray.field = getelementptr %Table, ptr %table, i64 0, i32 4
  %ndarray = load ptr, ptr %ndarray.field
  %is.bare = icmp eq ptr %arg.type, %ndarray
  br i1 %is.bare, label %identify, label %check.wrapper
check.wrapper:
  %wrapper.field = getelementptr %Table, ptr %table, i64 0, i32 5
  %wrapper = load ptr, ptr %wrapper.field
  %derives = call i32 @PyType_IsSubtype(ptr %arg.type, ptr %wrapper)
  %wrapped = icmp ne i32 %derives, 0
  br i1 %wrapped, label %check.view, label %no
check.view:
  %view.field = getelementptr %Table, ptr %table, i64 0, i32 8
  %view = load ptr, ptr %view.field
  %is.view = icmp eq ptr %arg.type, %view
  br i1 %is.view, label %note.tensor, label %unwrap
note.tensor:
  store i1 true, ptr %has.tensor
  br label %unwrap
unwrap:
  %offset.field = getelementptr %Table, ptr %table, i64 0, i32 6
  %offset = load i64, ptr %offset.field
  %inner.field = getelementptr i8, ptr %arg, i64 %offset
  %inner = load ptr, ptr %inner.field
  %unset = icmp eq ptr %inner, null
  br i1 %unset, label %no, label %identify
identify:
  %object = phi ptr [ %arg, %entry ], [ %inner, %unwrap ]
  %type.field = getelementptr i8, ptr %object, i64 %type.offset
  %type = load ptr, ptr %type.field
  %is.ndarray = icmp eq ptr %type, %ndarray
  br i1 %is.ndarray, label %check.dtype, label %no
check.dtype:
  %array = getelementptr i8, ptr %object, i64 %header
  %descr.field = getelementptr %Array, ptr %array, i64 0, i32 5
  %descr.object = load ptr, ptr %descr.field
  %descr = getelementptr i8, ptr %descr.object, i64 %header
  %element = load ptr, ptr %descr
  %wanted.element.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 1
  %wanted.element = load ptr, ptr %wanted.element.field
  %same.element = icmp eq ptr %element, %wanted.element
  %order.field = getelementptr %Descr, ptr %descr, i64 0, i32 3
  %order = load i8, ptr %order.field
  %native = icmp ne i8 %order, 62  ; '>'
  %same.dtype = and i1 %same.element, %native
  br i1 %same.dtype, label %check.layout, label %no
check.layout:
  %rank.field = getelementptr %Array, ptr %array, i64 0, i32 1
  %rank.narrow = load i32, ptr %rank.field
  %rank = zext i32 %rank.narrow to i64
  %wanted.rank.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 3
  %wanted.rank = load i64, ptr %wanted.rank.field
  %same.rank = icmp eq i64 %rank, %wanted.rank
  %kind = load i64, ptr %parameter
  %is.output = icmp eq i64 %kind, 1
  ; C_CONTIGUOUS and ALIGNED, with WRITEABLE for an output.
  %wanted.flags = select i1 %is.output, i32 u0x501, i32 u0x101
  %flags.field = getelementptr %Array, ptr %array, i64 0, i32 6
  %flags = load i32, ptr %flags.field
  %present = and i32 %flags, %wanted.flags
  %has.flags = icmp eq i32 %present, %wanted.flags
  %usable = and i1 %same.rank, %has.flags
  br i1 %usable, label %measure, label %no
measure:
  %dims.field = getelementptr %Array, ptr %array, i64 0, i32 2
  %dims = load ptr, ptr %dims.field
  %itemsize.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 4
  %itemsize = load i64, ptr %itemsize.field
  br label %next
next:
  %axis = phi i64 [ 0, %measure ], [ %axis.next, %multiply ]
  %bytes = phi i64 [ %itemsize, %measure ], [ %bytes.next, %multiply ]
  %measured = icmp eq i64 %axis, %rank
  br i1 %measured, label %yes, label %multiply
multiply:
  %extent.field = getelementptr i64, ptr %dims, i64 %axis
  %extent = load i64, ptr %extent.field
  %bytes.next = mul i64 %bytes, %extent
  %axis.next = add i64 %axis, 1
  br label %next
yes:
  %start = load i64, ptr %array
  %stop = add i64 %start, %bytes
  store i64 %start, ptr %slot
  store i64 %stop, ptr %end
  store ptr %dims, ptr %shape
  ret i1 true
no:
  ret i1 false
}

; Whether %arg is a number in range. Only built-in types pass, so converting one cannot raise.
define internal i1 @scalar(ptr %table, ptr %parameter, ptr %arg, ptr %slot) nounwind {
entry:
  %overflow.field = alloca i32
  %header.field = getelementptr %Table, ptr %table, i64 0, i32 7
  %header = load i64, ptr %header.field
  %body = getelementptr i8, ptr %arg, i64 %header
  %type.field = getelementptr ptr, ptr %body, i64 -1
  %type = load ptr, ptr %type.field
  %numpy.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 1
  %numpy = load ptr, ptr %numpy.field
  %python.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 2
  %python = load ptr, ptr %python.field
  %is.numpy = icmp eq ptr %type, %numpy
  %is.python = icmp eq ptr %type, %python
  %known = or i1 %is.numpy, %is.python
  br i1 %known, label %convert, label %no
convert:
  %greatest.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 4
  %kind = load i64, ptr %parameter
  %is.float = icmp eq i64 %kind, 3
  br i1 %is.float, label %float, label %integer
float:
  %real = call double @PyFloat_AsDouble(ptr %arg)
  store double %real, ptr %slot
  %magnitude = call double @llvm.fabs.f64(double %real)
  %limit = load double, ptr %greatest.field
  %finite = fcmp ule double %magnitude, %limit
  ret i1 %finite
integer:
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %arg, ptr %overflow.field)
  store i64 %value, ptr %slot
  %overflow = load i32, ptr %overflow.field
  %least.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 3
  %least = load i64, ptr %least.field
  %greatest = load i64, ptr %greatest.field
  %exact = icmp eq i32 %overflow, 0
  %above = icmp sge i64 %value, %least
  %below = icmp sle i64 %value, %greatest
  %within = and i1 %above, %below
  %fits = and i1 %exact, %within
  ret i1 %fits
no:
  ret i1 false
}

; Whether an output shares memory with another argument, but for an input that it may replace.
; A scalar ends at 0, and so shares none.
define internal i1 @overlaps(ptr %table, ptr %starts, ptr %ends) nounwind {
entry:
  %count = load i64, ptr %table
  br label %next.output
next.output:
  %i = phi i64 [ 0, %entry ], [ %i.next, %output ], [ %i.next, %next.other ]
  %finished = icmp eq i64 %i, %count
  br i1 %finished, label %no, label %output
output:
  %i.next = add i64 %i, 1
  %start.field = getelementptr i64, ptr %starts, i64 %i
  %start = load i64, ptr %start.field
  %end.field = getelementptr i64, ptr %ends, i64 %i
  %end = load i64, ptr %end.field
  %parameter = getelementptr %Table, ptr %table, i64 0, i32 11, i64 %i
  %kind = load i64, ptr %parameter
  %is.output = icmp eq i64 %kind, 1
  br i1 %is.output, label %next.other, label %next.output
next.other:
  %j = phi i64 [ 0, %output ], [ %j.next, %other ], [ %j.next, %shared ]
  %compared = icmp eq i64 %j, %count
  br i1 %compared, label %next.output, label %other
other:
  %j.next = add i64 %j, 1
  %other.start.field = getelementptr i64, ptr %starts, i64 %j
  %other.start = load i64, ptr %other.start.field
  %other.end.field = getelementptr i64, ptr %ends, i64 %j
  %other.end = load i64, ptr %other.end.field
  %starts.before = icmp ult i64 %start, %other.end
  %ends.after = icmp ugt i64 %end, %other.start
  %meet = and i1 %starts.before, %ends.after
  %distinct = icmp ne i64 %i, %j
  %clash = and i1 %meet, %distinct
  br i1 %clash, label %shared, label %next.other
shared:
  %in.place.field = getelementptr %Table, ptr %table, i64 0, i32 10
  %in.place = load ptr, ptr %in.place.field
  %row = mul i64 %i, %count
  %pair = add i64 %row, %j
  %proof.field = getelementptr i8, ptr %in.place, i64 %pair
  %proof = load i8, ptr %proof.field
  %proved = icmp ne i8 %proof, 0
  %same.start = icmp eq i64 %start, %other.start
  %same.end = icmp eq i64 %end, %other.end
  %same = and i1 %same.start, %same.end
  %harmless = and i1 %proved, %same
  br i1 %harmless, label %next.other, label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

declare ptr @PyBytes_AsString(ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_FromVoidPtr(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyType_IsSubtype(ptr, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
