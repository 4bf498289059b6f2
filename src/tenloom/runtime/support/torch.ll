; Lets `call.ll` take PyTorch tensors, through DLPack's C exchange interface.

%Torch = type {
  ptr,  ; 0: i32 dltensor_from_py_object_no_sync(ptr tensor, ptr out)
  ptr,  ; 1: torch.Tensor
  ptr,  ; 2: torch.nn.Parameter
  ptr,  ; 3: torch.Tensor.is_neg
  ptr,  ; 4: what raises the version counters of a tuple of tensors
  ptr,  ; 5: torch.is_grad_enabled
  ptr,  ; 6: tenloom's type for a view of a tensor
  ptr,  ; 7: "lender", the attribute of a view that holds its tensor
  ptr   ; 8: "requires_grad"
}
%Parameter = type { i64, ptr, i64, i64, i64 }  ; As in `call.ll`.
; data, device type, device id, ndim, dtype, shape, strides, byte_offset
%DLTensor = type { i64, i32, i32, i32, i32, ptr, ptr, i64 }

@tenloom_torch = global %Torch zeroinitializer
@_Py_FalseStruct = external global i8

; What @array in `call.ll` does, for a tensor.
define i1 @tenloom_tensor(ptr %parameter, ptr %arg, ptr %slot, ptr %shape, ptr %end) nounwind {
entry:
  %tensor = alloca %DLTensor, align 8
  %type = call ptr @PyObject_Type(ptr %arg)
  call void @Py_DecRef(ptr %type)
  %known = call i1 @is_tensor(ptr %type)
  br i1 %known, label %check.sign, label %no
check.sign:
  ; The export drops a pending negation.
  %is_neg = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 3)
  %negated = call ptr @PyObject_CallOneArg(ptr %is_neg, ptr %arg)
  call void @Py_DecRef(ptr %negated)
  %settled = icmp eq ptr %negated, @_Py_FalseStruct
  br i1 %settled, label %export, label %clear
export:
  %exporter = load ptr, ptr @tenloom_torch
  %error = call i32 %exporter(ptr %arg, ptr %tensor)
  %exported = icmp eq i32 %error, 0
  br i1 %exported, label %check.kind, label %clear
check.kind:
  %device.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 1
  %device = load i32, ptr %device.field
  %on.cpu = icmp eq i32 %device, 1
  %dtype.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 4
  %dtype = load i32, ptr %dtype.field
  %wanted.dtype.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 2
  %wanted.dtype = load i32, ptr %wanted.dtype.field
  %same.dtype = icmp eq i32 %dtype, %wanted.dtype
  %rank.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 3
  %rank.narrow = load i32, ptr %rank.field
  %rank = zext i32 %rank.narrow to i64
  %wanted.rank.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 3
  %wanted.rank = load i64, ptr %wanted.rank.field
  %same.rank = icmp eq i64 %rank, %wanted.rank
  %same.type = and i1 %same.dtype, %same.rank
  %same.kind = and i1 %on.cpu, %same.type
  br i1 %same.kind, label %check.address, label %no
check.address:
  %data = load i64, ptr %tensor
  %offset.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 7
  %offset = load i64, ptr %offset.field
  %start = add i64 %data, %offset
  %itemsize.field = getelementptr %Parameter, ptr %parameter, i64 0, i32 4
  %itemsize = load i64, ptr %itemsize.field
  %low.bits = sub i64 %itemsize, 1
  %misalignment = and i64 %start, %low.bits
  %aligned = icmp eq i64 %misalignment, 0
  %has.memory = icmp ne i64 %data, 0
  %usable = and i1 %aligned, %has.memory
  %dims.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 5
  %dims = load ptr, ptr %dims.field
  %strides.field = getelementptr %DLTensor, ptr %tensor, i64 0, i32 6
  %strides = load ptr, ptr %strides.field
  br i1 %usable, label %next, label %no
next:
  %left = phi i64 [ %rank, %check.address ], [ %axis, %check.stride ]
  %elements = phi i64 [ 1, %check.address ], [ %elements.next, %check.stride ]
  %measured = icmp eq i64 %left, 0
  br i1 %measured, label %yes, label %check.stride
check.stride:
  %axis = sub i64 %left, 1
  %extent.field = getelementptr i64, ptr %dims, i64 %axis
  %extent = load i64, ptr %extent.field
  %stride.field = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.field
  %elements.next = mul i64 %elements, %extent
  %dense = icmp eq i64 %stride, %elements
  %single = icmp eq i64 %extent, 1
  %contiguous = or i1 %dense, %single
  br i1 %contiguous, label %next, label %no
yes:
  %bytes = mul i64 %elements, %itemsize
  %stop = add i64 %start, %bytes
  store i64 %start, ptr %slot
  store i64 %stop, ptr %end
  store ptr %dims, ptr %shape
  ret i1 true
clear:
  call void @PyErr_Clear()
  br label %no
no:
  ret i1 false
}

; Raise the version counter of each output. If any tensor needs a gradient, leave the rest to
; %record.call, as `autograd.py` describes. False means that an exception is set.
define i1 @tenloom_record(ptr %parameters, ptr %args, i64 %count, ptr %record.call) nounwind {
entry:
  %is_grad_enabled = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 5)
  %mode = call ptr @PyObject_CallNoArgs(ptr %is_grad_enabled)
  call void @Py_DecRef(ptr %mode)
  %no.grad = icmp eq ptr %mode, @_Py_FalseStruct
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %check.view ], [ %i.next, %role ], [ %i.next, %write ]
  %finished = icmp eq i64 %i, %count
  br i1 %finished, label %yes, label %identify
identify:
  %i.next = add i64 %i, 1
  %arg.field = getelementptr ptr, ptr %args, i64 %i
  %arg = load ptr, ptr %arg.field
  %type = call ptr @PyObject_Type(ptr %arg)
  call void @Py_DecRef(ptr %type)
  %is.tensor = call i1 @is_tensor(ptr %type)
  br i1 %is.tensor, label %found, label %check.view
check.view:
  %view = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 6)
  %is.view = icmp eq ptr %type, %view
  br i1 %is.view, label %unwrap, label %next
unwrap:
  %lender.name = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 7)
  %lender = call ptr @PyObject_GetAttr(ptr %arg, ptr %lender.name)
  call void @Py_DecRef(ptr %lender)  ; The view still holds it.
  %no.lender = icmp eq ptr %lender, null
  br i1 %no.lender, label %no, label %found
found:
  %tensor = phi ptr [ %arg, %identify ], [ %lender, %unwrap ]
  br i1 %no.grad, label %role, label %check.grad
check.grad:
  %grad.name = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 8)
  %requires.grad = call ptr @PyObject_GetAttr(ptr %tensor, ptr %grad.name)
  call void @Py_DecRef(ptr %requires.grad)
  %untracked = icmp eq ptr %requires.grad, @_Py_FalseStruct
  br i1 %untracked, label %role, label %python
role:
  %parameter = getelementptr %Parameter, ptr %parameters, i64 %i
  %kind = load i64, ptr %parameter
  %is.output = icmp eq i64 %kind, 1
  br i1 %is.output, label %pack, label %next
pack:
  %tuple = call ptr (i64, ...) @PyTuple_Pack(i64 1, ptr %tensor)
  %exhausted = icmp eq ptr %tuple, null
  br i1 %exhausted, label %no, label %write
write:
  %increment = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 4)
  %incremented = call ptr @PyObject_CallOneArg(ptr %increment, ptr %tuple)
  call void @Py_DecRef(ptr %tuple)
  call void @Py_DecRef(ptr %incremented)
  %refused = icmp eq ptr %incremented, null
  br i1 %refused, label %no, label %next
python:
  call void @PyErr_Clear()
  %result = call ptr @PyObject_Vectorcall(ptr %record.call, ptr %args, i64 %count, ptr null)
  call void @Py_DecRef(ptr %result)
  %succeeded = icmp ne ptr %result, null
  ret i1 %succeeded
yes:
  ret i1 true
no:
  ret i1 false
}

; Other subclasses may change what any operation does, so they are left to Python.
define internal i1 @is_tensor(ptr %type) nounwind {
  %plain = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 1)
  %trained = load ptr, ptr getelementptr (%Torch, ptr @tenloom_torch, i64 0, i32 2)
  %is.plain = icmp eq ptr %type, %plain
  %is.trained = icmp eq ptr %type, %trained
  %known = or i1 %is.plain, %is.trained
  ret i1 %known
}

declare void @PyErr_Clear()
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_Type(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_Pack(i64, ...)
declare void @Py_DecRef(ptr)
