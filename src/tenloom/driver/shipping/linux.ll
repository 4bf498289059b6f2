; What `standalone.ll` leaves to Linux: PTHREAD_ONCE_INIT, and a count of the usable CPUs.
; The count is that of `runtime/support/cpus.py`: the affinity mask, cut down to cgroups' quotas.

@once = internal global i64 0

@groups = internal constant [18 x i8] c"/proc/self/cgroup\00"
@v2.limit = internal constant [26 x i8] c"/sys/fs/cgroup/%s/cpu.max\00"
@v1.quota = internal constant [39 x i8] c"/sys/fs/cgroup/cpu/%s/cpu.cfs_quota_us\00"
@v1.period = internal constant [40 x i8] c"/sys/fs/cgroup/cpu/%s/cpu.cfs_period_us\00"
@read = internal constant [3 x i8] c"re\00"
@line.format = internal constant [26 x i8] c" %*[0-9]%255[^/]%4000[^\0A]\00"
@numbers.format = internal constant [10 x i8] c"%lld %lld\00"
@v2.controllers = internal constant [3 x i8] c"::\00"
@v1.controller = internal constant [4 x i8] c"cpu\00"
@separators = internal constant [3 x i8] c":,\00"

define internal i64 @processors() nounwind {
  %mask = alloca <64 x i64>
  store <64 x i64> zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 512, ptr %mask)
  %words = load <64 x i64>, ptr %mask
  %counts = call <64 x i64> @llvm.ctpop(<64 x i64> %words)
  %count = call i64 @llvm.vector.reduce.add(<64 x i64> %counts)
  %quota = call i64 @least_quota()
  %usable = call i64 @llvm.umin.i64(i64 %count, i64 %quota)
  ret i64 %usable
}

; Over every line of /proc/self/cgroup, such as "0::/a/b" or "4:cpu,cpuacct:/a/b". Here and below,
; no limit is the greatest unsigned number.
define internal i64 @least_quota() nounwind {
entry:
  %controllers = alloca [256 x i8]
  %group = alloca [4096 x i8]
  %rest = alloca ptr
  %file = call ptr @fopen(ptr @groups, ptr @read)
  %missing = icmp eq ptr %file, null
  br i1 %missing, label %unlimited, label %line
unlimited:
  ret i64 -1
line:
  %least = phi i64 [ -1, %entry ], [ %least, %controller ], [ %lower, %limit ]
  %fields = call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @line.format, ptr %controllers, ptr %group)
  %whole = icmp eq i32 %fields, 2
  br i1 %whole, label %version, label %done
version:
  store ptr %controllers, ptr %rest
  %v2.order = call i32 @strcmp(ptr %controllers, ptr @v2.controllers)
  %is.v2 = icmp eq i32 %v2.order, 0
  br i1 %is.v2, label %limit, label %controller
controller:
  %name = call ptr @strsep(ptr %rest, ptr @separators)
  %last = icmp eq ptr %name, null
  br i1 %last, label %line, label %compare
compare:
  %v1.order = call i32 @strcmp(ptr %name, ptr @v1.controller)
  %is.cpu = icmp eq i32 %v1.order, 0
  br i1 %is.cpu, label %limit, label %controller
limit:
  %quota = call i64 @quota_upwards(ptr %group, i1 %is.v2)
  %lower = call i64 @llvm.umin.i64(i64 %least, i64 %quota)
  br label %line
done:
  call i32 @fclose(ptr %file)
  ret i64 %least
}

; The least quota of a cgroup and those above it, in CPUs and rounded up. It overwrites %group.
define internal i64 @quota_upwards(ptr %group, i1 %is.v2) nounwind {
entry:
  %quota.slot = alloca i64
  %period.slot = alloca i64
  br label %look
look:
  %least = phi i64 [ -1, %entry ], [ %lower, %parent ]
  store i64 0, ptr %quota.slot
  store i64 0, ptr %period.slot
  br i1 %is.v2, label %v2, label %v1
v2:
  call void @read_numbers(ptr @v2.limit, ptr %group, ptr %quota.slot, ptr %period.slot)
  br label %divide
v1:
  call void @read_numbers(ptr @v1.quota, ptr %group, ptr %quota.slot, ptr %quota.slot)
  call void @read_numbers(ptr @v1.period, ptr %group, ptr %period.slot, ptr %period.slot)
  br label %divide
divide:
  %quota = load i64, ptr %quota.slot
  %period = load i64, ptr %period.slot
  %smaller = call i64 @llvm.smin.i64(i64 %quota, i64 %period)
  %limited = icmp sgt i64 %smaller, 0
  %divisor = call i64 @llvm.smax.i64(i64 %period, i64 1)
  %below = sub i64 %quota, 1
  %floor = udiv i64 %below, %divisor
  %ceiling = add i64 %floor, 1
  %cpus = select i1 %limited, i64 %ceiling, i64 -1
  %lower = call i64 @llvm.umin.i64(i64 %least, i64 %cpus)
  %slash = call ptr @strrchr(ptr %group, i32 47)
  %top = icmp eq ptr %slash, null
  br i1 %top, label %done, label %parent
parent:
  store i8 0, ptr %slash
  br label %look
done:
  ret i64 %lower
}

; Read up to two numbers from a cgroup's file. A slot that gets none keeps its value.
define internal void @read_numbers(ptr %pattern, ptr %group, ptr %first, ptr %second) nounwind {
entry:
  %path = alloca [4096 x i8]
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %path, i64 4096, ptr %pattern, ptr %group)
  %file = call ptr @fopen(ptr %path, ptr @read)
  %missing = icmp eq ptr %file, null
  br i1 %missing, label %done, label %scan
scan:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @numbers.format, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}

declare i32 @fclose(ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @strcmp(ptr, ptr)
declare ptr @strrchr(ptr, i32)
declare ptr @strsep(ptr, ptr)
