; Scratch memory. The C library returns a large block to the system when it is freed, so each call
; would fault its pages in again. Blocks of 32 KiB and more are kept in a list instead, newest
; first, of at most 256 blocks and 256 MiB.
;
; Before that list, a thread has a short one of its own, of at most 16 blocks and 8 MiB. A block
; that another core wrote last is as slow to use as one that is in no cache.

; A block starts with this header, and its memory 64 bytes later.
; The next block in the list; the capacity, header included; what `malloc` gave.
%Header = type { ptr, i64, ptr }

; The newest block, and a lock. Each has cache lines of its own.
%List = type { ptr, i32, [116 x i8] }

; The first is for all. A thread's own is the one that its address hashes to.
@lists = internal global [65 x %List] zeroinitializer, align 128

; Call in the child of a fork. A thread that no longer exists may have left a list half changed.
define void @tenloom_scratch_reset() nounwind {
entry:
  br label %each
each:
  %n = phi i64 [ 0, %entry ], [ %next, %each ]
  %list = getelementptr %List, ptr @lists, i64 %n
  %lock = getelementptr %List, ptr %list, i64 0, i32 1
  %locked = load i32, ptr %lock
  %intact = icmp eq i32 %locked, 0
  %first = load ptr, ptr %list
  %trusted = select i1 %intact, ptr %first, ptr null
  store ptr %trusted, ptr %list
  store i32 0, ptr %lock
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, 65
  br i1 %more, label %each, label %done
done:
  ret void
}

define ptr @tenloom_alloc(i64 %bytes) nounwind {
entry:
  %absurd = icmp ugt i64 %bytes, u0x1000000000000000
  br i1 %absurd, label %fail, label %measure
measure:
  ; From 1 MiB up a block is made of whole huge pages, which spare the TLB.
  %huge = icmp uge i64 %bytes, 1048576
  %alignment = select i1 %huge, i64 2097152, i64 64
  %needed = add i64 %bytes, 63
  %padded = add i64 %needed, %alignment
  %mask = sub i64 0, %alignment
  %capacity = and i64 %padded, %mask
  %small = icmp ult i64 %capacity, 32768
  br i1 %small, label %create, label %reuse
reuse:
  %own = call ptr @own_list()
  %near = call ptr @take(ptr %own, i64 %capacity)
  %lacking = icmp eq ptr %near, null
  br i1 %lacking, label %borrow, label %done
borrow:
  %old = call ptr @take(ptr @lists, i64 %capacity)
  %missed = icmp eq ptr %old, null
  br i1 %missed, label %create, label %done
create:
  ; `posix_memalign` would take as long as all the rest of a small call.
  %room = add i64 %capacity, %alignment
  %origin = call ptr @malloc(i64 %room)
  %created = icmp ne ptr %origin, null
  br i1 %created, label %prepare, label %fail
prepare:
  %start = ptrtoint ptr %origin to i64
  %negated = sub i64 0, %start
  %low.bits = sub i64 %alignment, 1
  %skipped = and i64 %negated, %low.bits
  %new = getelementptr i8, ptr %origin, i64 %skipped
  br i1 %huge, label %advise, label %label
advise:
  ; Linux's MADV_HUGEPAGE. It is only a hint, and macOS refuses it harmlessly.
  call i32 @madvise(ptr %new, i64 %capacity, i32 14)
  br label %label
label:
  %capacity.field = getelementptr %Header, ptr %new, i64 0, i32 1
  store i64 %capacity, ptr %capacity.field
  %origin.field = getelementptr %Header, ptr %new, i64 0, i32 2
  store ptr %origin, ptr %origin.field
  br label %done
done:
  %block = phi ptr [ %near, %reuse ], [ %old, %borrow ], [ %new, %label ]
  %memory = getelementptr i8, ptr %block, i64 64
  ret ptr %memory
fail:
  ret ptr null
}

define void @tenloom_free(ptr %memory) nounwind {
entry:
  %none = icmp eq ptr %memory, null
  br i1 %none, label %done, label %measure
measure:
  %block = getelementptr i8, ptr %memory, i64 -64
  %capacity.field = getelementptr %Header, ptr %block, i64 0, i32 1
  %capacity = load i64, ptr %capacity.field
  %small = icmp ult i64 %capacity, 32768
  %vast = icmp ugt i64 %capacity, 268435456
  %unwanted = or i1 %small, %vast
  br i1 %unwanted, label %discard, label %keep
discard:
  call void @release(ptr %block)
  ret void
keep:
  %large = icmp ugt i64 %capacity, 4194304
  br i1 %large, label %share, label %hold
share:
  call void @keep_for_all(ptr %block)
  ret void
hold:
  %own = call ptr @own_list()
  %surplus = call ptr @put(ptr %own, ptr %block, i64 8388608, i64 16)
  br label %look
look:
  %old = phi ptr [ %surplus, %hold ], [ %older, %pass ]
  %end = icmp eq ptr %old, null
  br i1 %end, label %done, label %pass
pass:
  %older = load ptr, ptr %old
  call void @keep_for_all(ptr %old)
  br label %look
done:
  ret void
}

define internal void @keep_for_all(ptr %block) nounwind {
entry:
  %surplus = call ptr @put(ptr @lists, ptr %block, i64 268435456, i64 256)
  br label %look
look:
  %old = phi ptr [ %surplus, %entry ], [ %older, %evict ]
  %end = icmp eq ptr %old, null
  br i1 %end, label %done, label %evict
evict:
  %older = load ptr, ptr %old
  call void @release(ptr %old)
  br label %look
done:
  ret void
}

; Free memory whose size nobody is likely to want again.
define void @tenloom_discard(ptr %memory) nounwind {
entry:
  %none = icmp eq ptr %memory, null
  br i1 %none, label %done, label %discard
discard:
  %block = getelementptr i8, ptr %memory, i64 -64
  call void @release(ptr %block)
  br label %done
done:
  ret void
}

define internal void @release(ptr %block) nounwind {
  %origin.field = getelementptr %Header, ptr %block, i64 0, i32 2
  %origin = load ptr, ptr %origin.field
  call void @free(ptr %origin)
  ret void
}

define internal ptr @own_list() nounwind {
  %thread = call i64 @pthread_self()
  %mixed = mul i64 %thread, u0x9E3779B97F4A7C15
  %hash = lshr i64 %mixed, 58
  %n = add i64 %hash, 1
  %list = getelementptr %List, ptr @lists, i64 %n
  ret ptr %list
}

; Unlink the newest block that holds %needed bytes and is less than twice as large, if any does.
define internal ptr @take(ptr %list, i64 %needed) nounwind {
entry:
  %lock = call ptr @lock(ptr %list)
  br label %look
look:
  %link = phi ptr [ %list, %entry ], [ %block, %compare ]
  %block = load ptr, ptr %link
  %end = icmp eq ptr %block, null
  br i1 %end, label %done, label %compare
compare:
  %capacity.field = getelementptr %Header, ptr %block, i64 0, i32 1
  %capacity = load i64, ptr %capacity.field
  %spare = sub i64 %capacity, %needed
  %fits = icmp ult i64 %spare, %needed
  br i1 %fits, label %unlink, label %look
unlink:
  %older = load ptr, ptr %block
  store ptr %older, ptr %link
  br label %done
done:
  store atomic i32 0, ptr %lock release, align 4
  ret ptr %block
}

; Link a block in, then cut off and return the end of the list that is past the limits.
define internal ptr @put(ptr %list, ptr %newest, i64 %most.bytes, i64 %most.blocks) nounwind {
entry:
  %lock = call ptr @lock(ptr %list)
  %first = load ptr, ptr %list
  store ptr %first, ptr %newest
  store ptr %newest, ptr %list
  br label %look
look:
  %link = phi ptr [ %list, %entry ], [ %block, %tally ]
  %bytes = phi i64 [ 0, %entry ], [ %bytes.next, %tally ]
  %blocks = phi i64 [ 0, %entry ], [ %blocks.next, %tally ]
  %block = load ptr, ptr %link
  %end = icmp eq ptr %block, null
  br i1 %end, label %cut, label %tally
tally:
  %capacity.field = getelementptr %Header, ptr %block, i64 0, i32 1
  %capacity = load i64, ptr %capacity.field
  %bytes.next = add i64 %bytes, %capacity
  %blocks.next = add i64 %blocks, 1
  %too.large = icmp ugt i64 %bytes.next, %most.bytes
  %too.many = icmp ugt i64 %blocks.next, %most.blocks
  %over = or i1 %too.large, %too.many
  br i1 %over, label %cut, label %look
cut:
  store ptr null, ptr %link
  store atomic i32 0, ptr %lock release, align 4
  ret ptr %block
}

define internal ptr @lock(ptr %list) nounwind {
entry:
  %lock = getelementptr %List, ptr %list, i64 0, i32 1
  br label %try
try:
  %was = atomicrmw xchg ptr %lock, i32 1 acquire
  %acquired = icmp eq i32 %was, 0
  br i1 %acquired, label %done, label %wait
wait:
  call i32 @sched_yield()
  br label %try
done:
  ret ptr %lock
}

declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare ptr @malloc(i64)
declare i64 @pthread_self()
declare i32 @sched_yield()
