; What `standalone.ll` leaves to macOS: PTHREAD_ONCE_INIT, and a count of the usable CPUs.

@once = internal global [2 x i64] [i64 u0x30B1BCBA, i64 0]

define internal i64 @processors() nounwind {
  %count = call i64 @sysconf(i32 58)
  ret i64 %count
}

declare i64 @sysconf(i32)
