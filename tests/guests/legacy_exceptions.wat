;; A WASI guest with each of the legacy exception instructions. It prints what it has caught.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 16) "caught\n")
  (tag $text (param i32 i32))

  (func $throw
    try
      try
        (throw $text (i32.const 16) (i32.const 7))
      delegate 1
    catch_all
      unreachable
    end)

  (func $catch (result i32 i32)
    try (result i32 i32)
      try
        call $throw
      catch_all
        rethrow 0
      end
      unreachable
    catch $text
    end)

  (func (export "repeat") (param $times i32)
    (loop $again
      call $catch
      drop
      drop
      (br_if $again (local.tee $times (i32.sub (local.get $times) (i32.const 1))))))

  (func (export "_start") (local $start i32) (local $len i32)
    call $catch
    local.set $len
    local.set $start
    (i32.store (i32.const 0) (local.get $start))
    (i32.store (i32.const 4) (local.get $len))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))
