; A persistent pool of POSIX threads that runs one parallel loop at a time.
;
; The caller publishes a job, opens it, works on it like any worker, closes it, and waits for the
; workers that are inside. It never waits for one that has not arrived, so a sleeping or
; descheduled worker costs nothing. A worker counts itself inside first and looks whether the job
; is open second; the caller closes first and counts second. So one of them sees the other.
;
; Each thread starts on a range of its own, and then helps with the others'. So it meets the same
; rows in one loop after another, and what it prefetches is what it reads next.
;
; `threads.py` adds `@spin_hint`, `@float_mode` and `@set_float_mode`, which differ by processor.

@threads = internal global i64 1, align 128  ; How many may work on a job, the caller included.
@started = internal global i64 0             ; Workers created. They are numbered from 1.
@busy = internal global i32 0, align 128     ; Held by the caller whose job is running.

@epoch = internal global i64 0, align 128    ; Odd while a job is open.
@task = internal global ptr null
@closure = internal global ptr null
@range.count = internal global i64 0
@least = internal global i64 0               ; The fewest iterations in a chunk.
@mode = internal global i32 0                ; How the caller rounds, and treats subnormals.
@status = internal global i32 0

; The first iteration that no thread has claimed, and the end. Each has cache lines of its own.
%range = type { i64, i64, [14 x i64] }
@ranges = internal global [256 x %range] zeroinitializer, align 128

@inside = internal global i64 0, align 128

@sleepers = internal global i64 0, align 128
@mutex = internal global [128 x i8] zeroinitializer, align 16
@opened = internal global [128 x i8] zeroinitializer, align 16
@resized = internal global [128 x i8] zeroinitializer, align 16

; Call before any other function, and again in the child of a fork, which has no workers.
define void @tenloom_pool_reset() nounwind {
  store i64 0, ptr @started
  store i32 0, ptr @busy
  store i64 0, ptr @epoch
  store i64 0, ptr @inside
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @opened, ptr null)
  call i32 @pthread_cond_init(ptr @resized, ptr null)
  ret void
}

define void @tenloom_pool_resize(i64 %threads) nounwind {
  store atomic i64 %threads, ptr @threads seq_cst, align 8
  call void @wake(ptr @resized)
  ret void
}

define i32 @tenloom_parallel_for(ptr %task, ptr %closure, i64 %count) nounwind {
entry:
  %empty = icmp slt i64 %count, 1
  br i1 %empty, label %nothing, label %choose
nothing:
  ret i32 0
choose:
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %alone = icmp eq i64 %useful, 1
  br i1 %alone, label %serial, label %claim
claim:
  ; A nested loop or a second caller finds the cores taken already.
  %claim.result = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue { i32, i1 } %claim.result, 1
  br i1 %claimed, label %open, label %serial
serial:
  %serial.status = call i32 %task(ptr %closure, i64 0, i64 %count)
  ret i32 %serial.status
open:
  call void @start_workers(i64 %useful)
  %range.count = call i64 @llvm.smin.i64(i64 %useful, i64 256)
  call void @deal(i64 %count, i64 %range.count)
  %mode = call i32 @float_mode()
  %finest = mul i64 %threads, 64
  %fraction = udiv i64 %count, %finest
  %least = add i64 %fraction, 1
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  store i64 %range.count, ptr @range.count
  store i64 %least, ptr @least
  store i32 %mode, ptr @mode
  store i32 0, ptr @status
  atomicrmw add ptr @epoch, i64 1 seq_cst
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %all.awake = icmp eq i64 %sleepers, 0
  br i1 %all.awake, label %work, label %wake
wake:
  call void @wake(ptr @opened)
  br label %work
work:
  call void @run_chunks(i64 0)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  br label %join
join:
  %polls = phi i64 [ 0, %work ], [ %polls.next, %wait ]
  %inside = load atomic i64, ptr @inside seq_cst, align 8
  %joined = icmp eq i64 %inside, 0
  br i1 %joined, label %done, label %wait
wait:
  call void @pause(i64 %polls)
  %polls.next = add i64 %polls, 1
  br label %join
done:
  %status = load i32, ptr @status
  store atomic i32 0, ptr @busy release, align 4
  ret i32 %status
}

; Cut the iterations into ranges that differ by at most one.
define internal void @deal(i64 %count, i64 %range.count) nounwind {
entry:
  br label %cut
cut:
  %index = phi i64 [ 0, %entry ], [ %index.next, %cut ]
  %begin = phi i64 [ 0, %entry ], [ %end, %cut ]
  %left = sub i64 %count, %begin
  %takers = sub i64 %range.count, %index
  %size = udiv i64 %left, %takers
  %end = add i64 %begin, %size
  %next = getelementptr %range, ptr @ranges, i64 %index, i32 0
  %last = getelementptr %range, ptr @ranges, i64 %index, i32 1
  store i64 %begin, ptr %next
  store i64 %end, ptr %last
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index.next, %range.count
  br i1 %more, label %cut, label %done
done:
  ret void
}

; Claim and run chunks until none is left. They shrink, so that all threads finish together.
define internal void @run_chunks(i64 %number) nounwind {
entry:
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  %range.count = load i64, ptr @range.count
  %least = load i64, ptr @least
  br label %visit
visit:
  %visited = phi i64 [ 0, %entry ], [ %visited.next, %move ]
  %position = add i64 %number, %visited
  %index = urem i64 %position, %range.count
  %next = getelementptr %range, ptr @ranges, i64 %index, i32 0
  %last = getelementptr %range, ptr @ranges, i64 %index, i32 1
  %limit = load i64, ptr %last
  br label %check
check:
  %so.far = load atomic i32, ptr @status monotonic, align 4
  %failed = icmp ne i32 %so.far, 0
  br i1 %failed, label %done, label %look
look:
  %begin = load atomic i64, ptr %next monotonic, align 8
  %left = sub i64 %limit, %begin
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %move, label %claim
claim:
  %quarter = udiv i64 %left, 4
  %wanted = call i64 @llvm.smax.i64(i64 %quarter, i64 %least)
  %size = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %end = add i64 %begin, %size
  %claim.result = cmpxchg weak ptr %next, i64 %begin, i64 %end monotonic monotonic
  %claimed = extractvalue { i64, i1 } %claim.result, 1
  br i1 %claimed, label %run, label %check
run:
  %status = call i32 %task(ptr %closure, i64 %begin, i64 %end)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %check, label %cancel
cancel:
  store atomic i32 %status, ptr @status monotonic, align 4
  br label %done
move:
  %visited.next = add i64 %visited, 1
  %more = icmp ult i64 %visited.next, %range.count
  br i1 %more, label %visit, label %done
done:
  ret void
}

define internal ptr @worker(ptr %argument) nounwind {
entry:
  %number = ptrtoint ptr %argument to i64
  br label %idle
idle:
  %seen = phi i64 [ 0, %entry ], [ %epoch, %leave ], [ %seen, %park ]
  call void @await_job(i64 %seen)
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %wanted = icmp ult i64 %number, %threads
  br i1 %wanted, label %enter, label %park
park:
  call void @sleep_while_at_most(ptr @resized, ptr @threads, i64 %number)
  br label %idle
enter:
  atomicrmw add ptr @inside, i64 1 seq_cst
  %epoch = load atomic i64, ptr @epoch seq_cst, align 8
  %open = trunc i64 %epoch to i1
  br i1 %open, label %work, label %leave
work:
  %mode = load i32, ptr @mode
  call void @set_float_mode(i32 %mode)
  call void @run_chunks(i64 %number)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 release
  br label %idle
}

; Return once a job has opened since the epoch %seen. Loops often come in bursts, so poll first.
define internal void @await_job(i64 %seen) nounwind {
entry:
  %odd = and i64 %seen, 1
  %closed = add i64 %seen, %odd
  br label %poll
poll:
  %polls = phi i64 [ 0, %entry ], [ %polls.next, %wait ]
  %epoch = load atomic i64, ptr @epoch monotonic, align 8
  %opened = icmp ugt i64 %epoch, %closed
  br i1 %opened, label %done, label %wait
wait:
  call void @pause(i64 %polls)
  %polls.next = add i64 %polls, 1
  %patient = icmp ult i64 %polls.next, 16384
  br i1 %patient, label %poll, label %sleep
sleep:
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  call void @sleep_while_at_most(ptr @opened, ptr @epoch, i64 %closed)
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  br label %done
done:
  ret void
}

; The pause after poll number %polls. Giving way to another process can cost a whole time slice, so
; the first polls never do. Later every 16th does, in case the awaited thread needs this core.
define internal void @pause(i64 %polls) nounwind noinline {
entry:
  call void @spin_hint()
  %phase = and i64 %polls, 15
  %in.phase = icmp eq i64 %phase, 0
  %late = icmp ugt i64 %polls, 1024
  %due = and i1 %in.phase, %late
  br i1 %due, label %give.way, label %done
give.way:
  %long = icmp ugt i64 %polls, 262144
  br i1 %long, label %nap, label %yield
nap:
  call i32 @usleep(i32 50)
  ret void
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

define internal void @sleep_while_at_most(ptr %signal, ptr %word, i64 %limit) nounwind {
entry:
  call i32 @pthread_mutex_lock(ptr @mutex)
  br label %look
look:
  %value = load atomic i64, ptr %word seq_cst, align 8
  %passed = icmp ugt i64 %value, %limit
  br i1 %passed, label %done, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %signal, ptr @mutex)
  br label %look
done:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret void
}

; Passing through the mutex waits out any thread that has looked but is not yet asleep.
define internal void @wake(ptr %signal) nounwind {
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr %signal)
  ret void
}

; Have workers for %threads threads. If the system refuses one, the job runs on those there are.
define internal void @start_workers(i64 %threads) nounwind {
entry:
  %attributes = alloca [128 x i8], align 16
  %thread = alloca ptr
  br label %look
look:
  %started = load i64, ptr @started
  %number = add i64 %started, 1
  %needed = icmp ult i64 %number, %threads
  br i1 %needed, label %start, label %done
start:
  ; Kernels keep scratch on the stack, and some systems give a thread only 128 KiB.
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %argument = inttoptr i64 %number to ptr
  %error = call i32 @pthread_create(ptr %thread, ptr %attributes, ptr @worker, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %created = icmp eq i32 %error, 0
  br i1 %created, label %record, label %done
record:
  store i64 %number, ptr @started
  br label %look
done:
  ret void
}

declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
