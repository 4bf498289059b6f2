; Making Python's objects of what a graph's native function has left in its slots.
;
; A tensor has a slot for its memory, which came from `tenloom_alloc`, and one for each extent. A
; shape has only the latter. `results.py` builds the layout: (the table, the NumPy types in it).

%Table = type {
  i64,  ; 0: results
  i64,  ; 1: the first result's first slot
  [0 x %Result]
}
%Result = type { i64, ptr }  ; The rank; NumPy's type of the elements, or null for a shape.

@PyArray_Type = external global i8

; A tuple of the results. Whether or not that can be made, their memory gets an owner or is freed.
define ptr @tenloom_collect(ptr %layout, ptr %slots) nounwind {
entry:
  %table.bytes = call ptr @PyTuple_GetItem(ptr %layout, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %table.bytes)
  %count = load i64, ptr %table
  %first.field = getelementptr %Table, ptr %table, i64 0, i32 1
  %first = load i64, ptr %first.field
  %empty = call ptr @PyTuple_New(i64 %count)
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %place ]
  %at = phi i64 [ %first, %entry ], [ %at.next, %place ]
  %tuple = phi ptr [ %empty, %entry ], [ %fuller, %place ]
  %end = icmp eq i64 %i, %count
  br i1 %end, label %done, label %describe
describe:
  %row = getelementptr %Table, ptr %table, i64 0, i32 2, i64 %i
  %rank = load i64, ptr %row
  %descr.field = getelementptr %Result, ptr %row, i64 0, i32 1
  %descr = load ptr, ptr %descr.field
  %slot = getelementptr i64, ptr %slots, i64 %at
  %is.tensor = icmp ne ptr %descr, null
  br i1 %is.tensor, label %tensor, label %shape
tensor:
  %array = call ptr @array(ptr %slot, i64 %rank, ptr %descr)
  br label %place
shape:
  %sizes = call ptr @sizes(ptr %slot, i64 %rank)
  br label %place
place:
  %item = phi ptr [ %array, %tensor ], [ %sizes, %shape ]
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
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare void @tenloom_free(ptr)
