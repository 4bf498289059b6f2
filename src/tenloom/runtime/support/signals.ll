; Letting Ctrl-C stop a graph's loop, which runs without the GIL and may never end.

; Call after each trip. Once in a second it runs Python's signal handlers, and fails as a kernel
; does if one raises. The record then owns the exception. %second starts at zero.
define i32 @tenloom_poll(ptr %second, ptr %failure) nounwind {
entry:
  %type.field = alloca ptr
  %traceback.field = alloca ptr
  %last = load i64, ptr %second
  %now = call i64 @time(ptr null)
  store i64 %now, ptr %second
  %first = icmp eq i64 %last, 0
  %same = icmp eq i64 %last, %now
  %early = or i1 %first, %same
  br i1 %early, label %done, label %handle
handle:
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %record, label %release
record:
  store i64 -2, ptr %failure
  %value.field = getelementptr ptr, ptr %failure, i64 1
  call void @PyErr_Fetch(ptr %type.field, ptr %value.field, ptr %traceback.field)
  call void @PyErr_NormalizeException(ptr %type.field, ptr %value.field, ptr %traceback.field)
  %type = load ptr, ptr %type.field
  call void @Py_DecRef(ptr %type)
  %traceback = load ptr, ptr %traceback.field
  call void @Py_DecRef(ptr %traceback)
  br label %release
release:
  call void @PyGILState_Release(i32 %state)
  ret i32 %status
done:
  ret i32 0
}

declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare void @Py_DecRef(ptr)
declare i64 @time(ptr)
