; Making Python's objects of what a graph's native function has left in its slots.
;
; A tensor has a slot for its memory, which came from `tenloom_alloc`, and one for each extent. A
; shape has only the latter. `results.py` builds the layout: (the table, the objects in it).

%Table = type {
  i64,  ; 0: results
  i64,  ; 1: the first result's first slot
  i64,  ; 2: whether to give the one result itself, and not a tuple
  ptr,  ; 3: null to give NumPy's arrays, or tenloom's array type to give those
  ptr,  ; 4: the device of such an array
  [3 x i64],  ; 5: the offsets of its `memory`, `dtype` and `device`
  [0 x %Result]
}
; The rank; NumPy's type of the elements, or null for a shape; tenloom's type of them.
%Result = type { i64, ptr, ptr }

@PyArray_Type = external global i8

; The results. Whether or not they can be made, their memory gets an owner or is freed.
define ptr @tenloom_collect(ptr %layout, ptr %slots) nounwind {
entry:
  %table.bytes = call ptr @PyTuple_GetItem(ptr %layout, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %table.bytes)
  %count = load i64, ptr %table
  %first.field = getelementptr %Table, ptr %table, i64 0, i32 1
  %first = load i64, ptr %first.field
  %single.field = getelementptr %Table, ptr %table, i64 0, i32 2
  %is.single = load i1, ptr %single.field
  br i1 %is.single, label %next, label %several
several:
  %empty = call ptr @PyTuple_New(i64 %count)
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ 0, %several ], [ %i.next, %place ]
  %at = phi i64 [ %first, %entry ], [ %first, %several ], [ %at.next, %place ]
  %tuple = phi ptr [ null, %entry ], [ %empty, %several ], [ %fuller, %place ]
  %end = icmp eq i64 %i, %count
  br i1 %end, label %done, label %describe
describe:
  %row = getelementptr %Table, ptr %table, i64 0, i32 6, i64 %i
  %rank = load i64, ptr %row
  %descr.field = getelementptr %Result, ptr %row, i64 0, i32 1
  %descr = load ptr, ptr %descr.field
  %slot = getelementptr i64, ptr %slots, i64 %at
  %is.tensor = icmp ne ptr %descr, null
  br i1 %is.tensor, label %tensor, label %shape
tensor:
  %array = call ptr @array(ptr %slot, i64 %rank, ptr %descr)
  %wrapped = call ptr @wrap(ptr %array, ptr %table, ptr %row)
  br label %made
shape:
  %sizes = call ptr @sizes(ptr %slot, i64 %rank)
  br label %made
made:
  %item = phi ptr [ %wrapped, %tensor ], [ %sizes, %shape ]
  br i1 %is.single, label %alone, label %place
alone:
  ret ptr %item
place:
  %fuller = call ptr @put(ptr %tuple, i64 %i, ptr %item)
  %i.next = add i64 %i, 1
  %addresses = zext i1 %is.tensor to i64
  %used = add i64 %rank, %addresses
  %at.next = add i64 %at, %used
  br label %next
done:
  ret ptr %tuple
}

; An array whose base is a capsule that frees its memory.
define internal ptr @array(ptr %slot, i64 %rank, ptr %descr) nounwind {
entry:
  %memory = load ptr, ptr %slot
  %owner = call ptr @PyCapsule_New(ptr %memory, ptr null, ptr @release)
  %unowned = icmp eq ptr %owner, null
  br i1 %unowned, label %free, label %create
free:
  call void @tenloom_free(ptr %memory)
  ret ptr null
create:
  %extents = getelementptr i64, ptr %slot, i64 1
  %axes = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %descr)
  ; The flags are C_CONTIGUOUS, ALIGNED and WRITEABLE.
  %array = call ptr @PyArray_NewFromDescr(
    ptr @PyArray_Type, ptr %descr, i32 %axes, ptr %extents, ptr null, ptr %memory, i32 u0x501,
    ptr null
  )
  %refused = icmp eq ptr %array, null
  br i1 %refused, label %drop, label %attach
drop:
  call void @Py_DecRef(ptr %owner)
  ret ptr null
attach:
  call i32 @PyArray_SetBaseObject(ptr %array, ptr %owner)
  ret ptr %array
}

; What the table asks for in place of a NumPy array, which may be null.
define internal ptr @wrap(ptr %array, ptr %table, ptr %row) nounwind {
entry:
  %type.field = getelementptr %Table, ptr %table, i64 0, i32 3
  %type = load ptr, ptr %type.field
  %is.bare = icmp eq ptr %type, null
  %no.array = icmp eq ptr %array, null
  %stays = or i1 %is.bare, %no.array
  br i1 %stays, label %bare, label %create
bare:
  ret ptr %array
create:
  %object = call ptr @PyType_GenericAlloc(ptr %type, i64 0)
  %exhausted = icmp eq ptr %object, null
  br i1 %exhausted, label %done, label %fill
fill:
  %dtype.field = getelementptr %Result, ptr %row, i64 0, i32 2
  %dtype = load ptr, ptr %dtype.field
  %device.field = getelementptr %Table, ptr %table, i64 0, i32 4
  %device = load ptr, ptr %device.field
  call void @set(ptr %object, ptr %table, i64 0, ptr %array)
  call void @set(ptr %object, ptr %table, i64 1, ptr %dtype)
  call void @set(ptr %object, ptr %table, i64 2, ptr %device)
  br label %done
done:
  call void @Py_DecRef(ptr %array)
  ret ptr %object
}

define internal void @set(ptr %object, ptr %table, i64 %member, ptr %value) nounwind {
  %offset.field = getelementptr %Table, ptr %table, i64 0, i32 5, i64 %member
  %offset = load i64, ptr %offset.field
  %field = getelementptr i8, ptr %object, i64 %offset
  call void @Py_IncRef(ptr %value)
  store ptr %value, ptr %field
  ret void
}

define internal void @release(ptr %owner) nounwind {
  %memory = call ptr @PyCapsule_GetPointer(ptr %owner, ptr null)
  call void @tenloom_free(ptr %memory)
  ret void
}

define internal ptr @sizes(ptr %extents, i64 %rank) nounwind {
entry:
  %empty = call ptr @PyTuple_New(i64 %rank)
  br label %next
next:
  %axis = phi i64 [ 0, %entry ], [ %axis.next, %place ]
  %tuple = phi ptr [ %empty, %entry ], [ %fuller, %place ]
  %end = icmp eq i64 %axis, %rank
  br i1 %end, label %done, label %place
place:
  %extent.field = getelementptr i64, ptr %extents, i64 %axis
  %extent = load i64, ptr %extent.field
  %number = call ptr @PyLong_FromLongLong(i64 %extent)
  %fuller = call ptr @put(ptr %tuple, i64 %axis, ptr %number)
  %axis.next = add i64 %axis, 1
  br label %next
done:
  ret ptr %tuple
}

; The tuple with the item in it. If either is null, both are dropped, and the result is null.
define internal ptr @put(ptr %tuple, i64 %position, ptr %item) nounwind {
entry:
  %no.tuple = icmp eq ptr %tuple, null
  %no.item = icmp eq ptr %item, null
  %failed = or i1 %no.tuple, %no.item
  br i1 %failed, label %drop, label %place
drop:
  call void @Py_DecRef(ptr %tuple)
  call void @Py_DecRef(ptr %item)
  ret ptr null
place:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %position, ptr %item)
  ret ptr %tuple
}

declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyType_GenericAlloc(ptr, i64)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare void @tenloom_free(ptr)
