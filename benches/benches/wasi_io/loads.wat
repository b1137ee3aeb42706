;; The loads of native.rs, and of the benchmark of components, as a WASI reactor. Each export takes
;; a count, makes its calls that many times, and traps at the first wrong result. A loop calls WASI
;; directly, because each frame that spans a syscall costs a mispredicted return.
(module
  (import "wasi_snapshot_preview1" "clock_time_get"
    (func $clock_time_get (param i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_close" (func $fd_close (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_readdir"
    (func $fd_readdir (param i32 i32 i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_seek" (func $fd_seek (param i32 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_filestat_get"
    (func $path_filestat_get (param i32 i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open"
    (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff"
    (func $poll_oneoff (param i32 i32 i32 i32) (result i32)))

  (memory (export "memory") 4)
  (global $RESULT i32 (i32.const 0x10))
  (global $IOVECS i32 (i32.const 0x80))
  (global $READ_SUBSCRIPTION i32 (i32.const 0x200))
  (global $BUFFER i32 (i32.const 0x10000))
  (global $WRITE_SUBSCRIPTIONS i32 (i32.const 0x20000))
  (global $EVENTS i32 (i32.const 0x30000))
  (global $INPUT i32 (i32.const 0x100))   (data (i32.const 0x100) "input")
  (global $OUTPUT i32 (i32.const 0x110))  (data (i32.const 0x110) "output")
  (global $LISTING i32 (i32.const 0x120)) (data (i32.const 0x120) "listing")
  (global $NESTED i32 (i32.const 0x130))  (data (i32.const 0x130) "a/b/c/input")

  (global $PREOPEN i32 (i32.const 3))
  (global $FOLLOW i32 (i32.const 1))
  ;; The first two include the rights to seek and to poll.
  (global $MAY_READ i64 (i64.const 0x8000006))
  (global $MAY_WRITE i64 (i64.const 0x8000044))
  (global $MAY_LIST i64 (i64.const 0x4000))

  (global $input (mut i32) (i32.const -1))
  (global $output (mut i32) (i32.const -1))
  (global $listing (mut i32) (i32.const -1))

  (func $open (param $path i32) (param $len i32) (param $oflags i32) (param $rights i64)
    (result i32)
    (if (call $path_open (global.get $PREOPEN) (global.get $FOLLOW)
          (local.get $path) (local.get $len) (local.get $oflags)
          (local.get $rights) (i64.const 0) (i32.const 0) (global.get $RESULT))
      (then unreachable))
    (i32.load (global.get $RESULT)))

  (func $open_output (result i32)
    (call $open (global.get $OUTPUT) (i32.const 6) (i32.const 0) (global.get $MAY_WRITE)))

  (func $subscribe (param $at i32) (param $type i32) (param $fd i32)
    (i32.store8 offset=8 (local.get $at) (local.get $type))
    (i32.store offset=16 (local.get $at) (local.get $fd)))

  (func (export "_initialize") (local $i i32)
    (global.set $input
      (call $open (global.get $INPUT) (i32.const 5) (i32.const 0) (global.get $MAY_READ)))
    (global.set $output (call $open_output))
    (global.set $listing
      (call $open (global.get $LISTING) (i32.const 7) (i32.const 2) (global.get $MAY_LIST)))
    (call $subscribe (global.get $READ_SUBSCRIPTION) (i32.const 1) (global.get $input))
    (loop $again
      (call $subscribe
        (i32.add (global.get $WRITE_SUBSCRIPTIONS) (i32.mul (local.get $i) (i32.const 48)))
        (i32.const 2) (call $open_output))
      (local.set $i (i32.add (local.get $i) (i32.const 1)))
      (br_if $again (i32.lt_u (local.get $i) (i32.const 1000)))))

  (func $rewind (param $fd i32)
    (if (call $fd_seek (local.get $fd) (i64.const 0) (i32.const 0) (global.get $RESULT))
      (then unreachable)))

  ;; One less than the number of calls in a pass, which covers at most the file's 1 MiB.
  (func $pass_mask (param $len i32) (result i32)
    (select (i32.const 15) (i32.const 255) (i32.gt_u (local.get $len) (i32.const 4096))))

  ;; Writes one buffer, or two. Like wasi-libc, it goes on after a short write, which is what
  ;; wasmtime-wasi makes of two.
  (func $write (param $count i32) (param $first i32) (param $second i32)
    (local $i i32) (local $mask i32)
    (local.set $mask (call $pass_mask (local.get $first)))
    (i32.store offset=0 (global.get $IOVECS) (global.get $BUFFER))
    (i32.store offset=4 (global.get $IOVECS) (local.get $first))
    (i32.store offset=8 (global.get $IOVECS) (i32.add (global.get $BUFFER) (i32.const 4096)))
    (i32.store offset=12 (global.get $IOVECS) (local.get $second))
    (loop $again
      (if (i32.eqz (i32.and (local.get $i) (local.get $mask)))
        (then (call $rewind (global.get $output))))
      (if (call $fd_write (global.get $output) (global.get $IOVECS)
            (select (i32.const 2) (i32.const 1) (local.get $second)) (global.get $RESULT))
        (then unreachable))
      (if (i32.ne (i32.load (global.get $RESULT)) (i32.add (local.get $first) (local.get $second)))
        (then
          (if (i32.ne (i32.load (global.get $RESULT)) (local.get $first)) (then unreachable))
          (if (call $fd_write (global.get $output) (i32.add (global.get $IOVECS) (i32.const 8))
                (i32.const 1) (global.get $RESULT))
            (then unreachable))
          (if (i32.ne (i32.load (global.get $RESULT)) (local.get $second)) (then unreachable))))
      (local.set $i (i32.add (local.get $i) (i32.const 1)))
      (br_if $again (i32.lt_u (local.get $i) (local.get $count)))))
  (func (export "write-13") (param i32) (call $write (local.get 0) (i32.const 13) (i32.const 0)))
  (func (export "write-60") (param i32) (call $write (local.get 0) (i32.const 60) (i32.const 0)))
  (func (export "write-4k") (param i32) (call $write (local.get 0) (i32.const 4096) (i32.const 0)))
  (func (export "write-64k") (param i32)
    (call $write (local.get 0) (i32.const 65536) (i32.const 0)))
  (func (export "writev") (param i32) (call $write (local.get 0) (i32.const 976) (i32.const 61)))

  (func $read (param $count i32) (param $len i32) (local $i i32) (local $mask i32)
    (local.set $mask (call $pass_mask (local.get $len)))
    (i32.store offset=0 (global.get $IOVECS) (global.get $BUFFER))
    (i32.store offset=4 (global.get $IOVECS) (local.get $len))
    (loop $again
      (if (i32.eqz (i32.and (local.get $i) (local.get $mask)))
        (then (call $rewind (global.get $input))))
      (if (call $fd_read (global.get $input) (global.get $IOVECS) (i32.const 1)
            (global.get $RESULT))
        (then unreachable))
      (if (i32.ne (i32.load (global.get $RESULT)) (local.get $len)) (then unreachable))
      (local.set $i (i32.add (local.get $i) (i32.const 1)))
      (br_if $again (i32.lt_u (local.get $i) (local.get $count)))))
  (func (export "read-13") (param i32) (call $read (local.get 0) (i32.const 13)))
  (func (export "read-4k") (param i32) (call $read (local.get 0) (i32.const 4096)))
  (func (export "read-64k") (param i32) (call $read (local.get 0) (i32.const 65536)))

  (func (export "seek") (param $count i32) (local $offset i64)
    (loop $again
      (local.set $offset
        (i64.extend_i32_u (i32.mul (i32.and (local.get $count) (i32.const 255)) (i32.const 4096))))
      (if (call $fd_seek (global.get $input) (local.get $offset) (i32.const 0) (global.get $RESULT))
        (then unreachable))
      (if (i64.ne (i64.load (global.get $RESULT)) (local.get $offset)) (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1))))))

  (func (export "open-close") (param $count i32)
    (loop $again
      (if (call $path_open (global.get $PREOPEN) (global.get $FOLLOW)
            (global.get $INPUT) (i32.const 5) (i32.const 0)
            (global.get $MAY_READ) (i64.const 0) (i32.const 0) (global.get $RESULT))
        (then unreachable))
      (if (call $fd_close (i32.load (global.get $RESULT))) (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1))))))

  (func $stat (param $count i32) (param $path i32) (param $len i32)
    (loop $again
      (if (call $path_filestat_get (global.get $PREOPEN) (global.get $FOLLOW)
            (local.get $path) (local.get $len) (global.get $RESULT))
        (then unreachable))
      (if (i64.ne (i64.load offset=32 (global.get $RESULT)) (i64.const 0x100000))
        (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1))))))
  (func (export "stat") (param i32) (call $stat (local.get 0) (global.get $INPUT) (i32.const 5)))
  (func (export "stat-nested") (param i32)
    (call $stat (local.get 0) (global.get $NESTED) (i32.const 11)))

  ;; Counts the entries through a buffer of `room` bytes. One that is cut short is asked for again.
  (func $list (param $room i32) (result i32)
    (local $entries i32) (local $cookie i64) (local $at i32) (local $next i32) (local $end i32)
    (loop $refill
      (if (call $fd_readdir (global.get $listing) (global.get $BUFFER) (local.get $room)
            (local.get $cookie) (global.get $RESULT))
        (then unreachable))
      (local.set $at (global.get $BUFFER))
      (local.set $end (i32.add (global.get $BUFFER) (i32.load (global.get $RESULT))))
      (block $used_up
        (loop $entry
          (local.set $next (i32.add (local.get $at) (i32.const 24)))
          (br_if $used_up (i32.gt_u (local.get $next) (local.get $end)))
          (local.set $next (i32.add (local.get $next) (i32.load offset=16 (local.get $at))))
          (br_if $used_up (i32.gt_u (local.get $next) (local.get $end)))
          (local.set $cookie (i64.load (local.get $at)))
          (local.set $entries (i32.add (local.get $entries) (i32.const 1)))
          (local.set $at (local.get $next))
          (br $entry)))
      (br_if $refill (i32.eq (i32.load (global.get $RESULT)) (local.get $room))))
    (local.get $entries))

  (func $readdir (param $count i32) (param $room i32)
    (loop $again
      (if (i32.ne (call $list (local.get $room)) (i32.const 1002)) (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1))))))
  (func (export "readdir-4k") (param i32) (call $readdir (local.get 0) (i32.const 4096)))
  (func (export "readdir-64k") (param i32) (call $readdir (local.get 0) (i32.const 65536)))

  (func $poll (param $count i32) (param $subscriptions i32) (param $len i32)
    (loop $again
      (if (call $poll_oneoff (local.get $subscriptions) (global.get $EVENTS) (local.get $len)
            (global.get $RESULT))
        (then unreachable))
      (if (i32.ne (i32.load (global.get $RESULT)) (local.get $len)) (then unreachable))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    ;; A failure is an event too.
    (loop $event
      (local.set $len (i32.sub (local.get $len) (i32.const 1)))
      (if (i32.load16_u offset=8
            (i32.add (global.get $EVENTS) (i32.mul (local.get $len) (i32.const 32))))
        (then unreachable))
      (br_if $event (local.get $len))))
  (func (export "poll-read") (param i32)
    (call $rewind (global.get $input))
    (call $poll (local.get 0) (global.get $READ_SUBSCRIPTION) (i32.const 1)))
  (func (export "poll-write") (param i32)
    (call $poll (local.get 0) (global.get $WRITE_SUBSCRIPTIONS) (i32.const 1)))
  (func (export "poll-1000") (param i32)
    (call $poll (local.get 0) (global.get $WRITE_SUBSCRIPTIONS) (i32.const 1000)))

  (func (export "clock") (param $count i32) (local $last i64)
    (loop $again
      (if (call $clock_time_get (i32.const 1) (i64.const 1) (global.get $RESULT))
        (then unreachable))
      (if (i64.lt_u (i64.load (global.get $RESULT)) (local.get $last)) (then unreachable))
      (local.set $last (i64.load (global.get $RESULT)))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))))
