; What a kernel needs when a C program calls it, besides `pool.ll`, `scratch.ll` and `workspace.ll`.
; `standalone.py` puts all four in every object file, and adds `linux.ll` or `darwin.ll` here.

@message = internal thread_local global [512 x i8] zeroinitializer
@own.variable = internal constant [20 x i8] c"TENLOOM_NUM_THREADS\00"
@openmp.variable = internal constant [16 x i8] c"OMP_NUM_THREADS\00"

define void @tenloom_start() nounwind {
  call i32 @pthread_once(ptr @once, ptr @start)
  ret void
}

define internal void @start() nounwind {
entry:
  call void @tenloom_pool_reset()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @tenloom_pool_reset)
  call i32 @pthread_atfork(ptr null, ptr null, ptr @tenloom_scratch_reset)
  %own = call i64 @setting(ptr @own.variable)
  %openmp = call i64 @setting(ptr @openmp.variable)
  %has.own = icmp sgt i64 %own, 0
  %wanted = select i1 %has.own, i64 %own, i64 %openmp
  %usable = icmp sgt i64 %wanted, 0
  br i1 %usable, label %done, label %count
count:
  %processors = call i64 @processors()
  br label %done
done:
  %threads = phi i64 [ %wanted, %entry ], [ %processors, %count ]
  call void @resize(i64 %threads)
  ret void
}

; The number that an environment variable starts with, or 0.
define internal i64 @setting(ptr %variable) nounwind {
entry:
  %text = call ptr @getenv(ptr %variable)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %none, label %parse
none:
  ret i64 0
parse:
  %number = call i64 @strtoll(ptr %text, ptr null, i32 10)
  ret i64 %number
}

define void @tenloom_set_num_threads(i64 %threads) nounwind {
  call void @tenloom_start()
  call void @resize(i64 %threads)
  ret void
}

define internal void @resize(i64 %wanted) nounwind {
  %some = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %threads = call i64 @llvm.smin.i64(i64 %some, i64 4096)
  call void @tenloom_pool_resize(i64 %threads)
  ret void
}

; A C program has no handlers that wait for a graph's loop to let them run.
define i32 @tenloom_poll(ptr %second, ptr %failure) nounwind {
  ret i32 0
}

; Where the calling thread's message is, which has room for 512 bytes.
define ptr @tenloom_last_error() nounwind {
  %message = call ptr @llvm.threadlocal.address(ptr @message)
  ret ptr %message
}

declare ptr @getenv(ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i64 @strtoll(ptr, ptr, i32)
declare void @tenloom_pool_reset()
declare void @tenloom_pool_resize(i64)
declare void @tenloom_scratch_reset()
