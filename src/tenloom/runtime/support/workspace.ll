; The workspaces of graphs. One call has one to itself, and it keeps its memory for the next.
;
; A workspace is an array of blocks. Those of a graph that no call is using wait in 64 slots, which
; are only ever exchanged, so no lock can be left held in the child of a fork.

%Block = type { ptr, i64 }  ; Memory from `tenloom_alloc`, or null; the bytes that it has.

; An idle workspace, or else a new one of empty blocks, or else null.
define ptr @tenloom_workspace_take(ptr %idle, i64 %blocks) nounwind {
entry:
  br label %look
look:
  %i = phi i64 [ 0, %entry ], [ %i.next, %missed ]
  %slot = getelementptr ptr, ptr %idle, i64 %i
  %found = atomicrmw xchg ptr %slot, ptr null acquire
  %vacant = icmp eq ptr %found, null
  br i1 %vacant, label %missed, label %done
missed:
  %i.next = add i64 %i, 1
  %end = icmp eq i64 %i.next, 64
  br i1 %end, label %create, label %look
create:
  %some = add i64 %blocks, 1
  %new = call ptr @calloc(i64 %some, i64 16)
  ret ptr %new
done:
  ret ptr %found
}

define void @tenloom_workspace_return(ptr %idle, i64 %blocks, ptr %workspace) nounwind {
entry:
  br label %look
look:
  %i = phi i64 [ 0, %entry ], [ %i.next, %missed ]
  %slot = getelementptr ptr, ptr %idle, i64 %i
  %outcome = cmpxchg ptr %slot, ptr null, ptr %workspace release monotonic
  %placed = extractvalue { ptr, i1 } %outcome, 1
  br i1 %placed, label %done, label %missed
missed:
  %i.next = add i64 %i, 1
  %end = icmp eq i64 %i.next, 64
  br i1 %end, label %surplus, label %look
surplus:
  call void @destroy(ptr %workspace, i64 %blocks)
  br label %done
done:
  ret void
}

; Free the workspaces that are idle.
define void @tenloom_workspace_clear(ptr %idle, i64 %blocks) nounwind {
entry:
  br label %look
look:
  %i = phi i64 [ 0, %entry ], [ %i.next, %look ]
  %slot = getelementptr ptr, ptr %idle, i64 %i
  %found = atomicrmw xchg ptr %slot, ptr null acquire
  call void @destroy(ptr %found, i64 %blocks)
  %i.next = add i64 %i, 1
  %end = icmp eq i64 %i.next, 64
  br i1 %end, label %done, label %look
done:
  ret void
}

define internal void @destroy(ptr %workspace, i64 %blocks) nounwind {
entry:
  %none = icmp eq ptr %workspace, null
  br i1 %none, label %done, label %look
look:
  %i = phi i64 [ 0, %entry ], [ %i.next, %discard ]
  %end = icmp eq i64 %i, %blocks
  br i1 %end, label %done, label %discard
discard:
  %block = getelementptr %Block, ptr %workspace, i64 %i
  %memory = load ptr, ptr %block
  call void @tenloom_discard(ptr %memory)
  %i.next = add i64 %i, 1
  br label %look
done:
  call void @free(ptr %workspace)
  ret void
}

; Give a block at least %bytes, of which the first %kept stay as they are. It returns as a kernel
; does. There are four sizes of block to each doubling, so a stack grows in linear time, and the
; results of many shapes leave few sizes in the allocator's list.
define i32 @tenloom_reserve(
  ptr %workspace, i64 %number, i64 %bytes, i64 %kept, ptr %failure
) nounwind {
entry:
  %block = getelementptr %Block, ptr %workspace, i64 %number
  %capacity.field = getelementptr %Block, ptr %block, i64 0, i32 1
  %capacity = load i64, ptr %capacity.field
  %some = call i64 @llvm.umax.i64(i64 %bytes, i64 64)
  %fits = icmp ule i64 %some, %capacity
  br i1 %fits, label %done, label %grow
grow:
  %old = load ptr, ptr %block
  store %Block zeroinitializer, ptr %block
  %moves = icmp ne i64 %kept, 0
  %freed.first = select i1 %moves, ptr null, ptr %old
  %freed.last = select i1 %moves, ptr %old, ptr null
  call void @tenloom_discard(ptr %freed.first)
  %zeros = call i64 @llvm.ctlz.i64(i64 %some, i1 true)
  %step = lshr i64 u0x2000000000000000, %zeros
  %spare = sub i64 %step, 1
  %less = sub i64 %some, 1
  %last = or i64 %less, %spare
  %rounded = add i64 %last, 1
  %new = call ptr @tenloom_alloc(i64 %rounded)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %fail, label %move
move:
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %freed.last, i64 %kept, i1 false)
  call void @tenloom_free(ptr %freed.last)
  store ptr %new, ptr %block
  store i64 %rounded, ptr %capacity.field
  br label %done
fail:
  call void @tenloom_discard(ptr %freed.last)
  store i64 -1, ptr %failure
  %shown = getelementptr i64, ptr %failure, i64 1
  store i64 %bytes, ptr %shown
  ret i32 1
done:
  ret i32 0
}

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @tenloom_alloc(i64)
declare void @tenloom_discard(ptr)
declare void @tenloom_free(ptr)
