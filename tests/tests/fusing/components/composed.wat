;; Two components that both use WASI, each with its own memory and its own encoding of strings.
;; One defines a resource. The other makes one, lends it back with a stream, and drops it.
;;
;; Each prints the first argument after the program's name as it has received it. The number of
;; further arguments picks a mistake:
;;   1  the library loops for ever       3  the library keeps a borrowed stream
;;   2  the library guesses a handle     4  the library's allocator calls an import
(component $outer
  (import "wasi:io/error@0.2.0" (instance $errors (export "error" (type (sub resource)))))
  (alias export $errors "error" (type $error))
  (import "wasi:io/streams@0.2.3" (instance $streams
    (export "error" (type $error' (eq $error)))
    (export "output-stream" (type $stream (sub resource)))
    (type $failure (variant (case "last-operation-failed" (own $error')) (case "closed")))
    (export "stream-error" (type $failure' (eq $failure)))
    (export "[method]output-stream.blocking-write-and-flush" (func
      (param "self" (borrow $stream)) (param "contents" (list u8)) (result (result (error $failure')))))))
  (alias export $streams "output-stream" (type $stream))
  (import "wasi:cli/stdout@0.2.6" (instance $stdout
    (export "output-stream" (type $stream' (eq $stream)))
    (export "get-stdout" (func (result (own $stream'))))))
  (import "wasi:cli/environment@0.2.0" (instance $environment
    (export "get-arguments" (func (result (list string))))))

  (type $wasi (instance
    (export "error" (type $error (sub resource)))
    (export "stream" (type $stream (sub resource)))
    (type $failure (variant (case "last-operation-failed" (own $error)) (case "closed")))
    (export "failure" (type $failure' (eq $failure)))
    (export "write" (func
      (param "self" (borrow $stream)) (param "contents" (list u8)) (result (result (error $failure')))))
    (export "stdout" (func (result (own $stream))))
    (export "arguments" (func (result (list string))))))
  (instance $wasi
    (export "error" (type $error))
    (export "stream" (type $stream))
    (export "failure" (type $streams "stream-error"))
    (export "write" (func $streams "[method]output-stream.blocking-write-and-flush"))
    (export "stdout" (func $stdout "get-stdout"))
    (export "arguments" (func $environment "get-arguments")))

  ;; Slot 0 of the table is the destructor. The allocator calls slot 1 if that is set.
  (core module $libc
    (memory (export "memory") 1)
    (table (export "table") 2 funcref)
    (global $next (mut i32) (i32.const 1024))
    (func (export "destructor") (param i32) (call_indirect (param i32) (local.get 0) (i32.const 0)))
    (func (export "realloc") (param $old i32) (param $had i32) (param i32) (param $size i32) (result i32)
      (local $new i32)
      (if (i32.eqz (ref.is_null (table.get (i32.const 1))))
        (then (drop (call_indirect (result i32) (i32.const 1)))))
      (memory.copy (local.tee $new (global.get $next)) (local.get $old) (local.get $had))
      (global.set $next (i32.and (i32.const -8)
        (i32.add (i32.add (local.get $new) (local.get $size)) (i32.const 7))))
      (local.get $new)))

  (component $library
    (import "wasi" (instance $wasi (type $wasi)))
    (alias export $wasi "stream" (type $stream))
    (core instance $libc (instantiate $libc))
    (type $note (resource (rep i32) (dtor (func $libc "destructor"))))
    (core func $new (canon resource.new $note))
    (core func $drop (canon resource.drop $stream))
    (core func $stdout (canon lower (func $wasi "stdout")))
    (core func $write (canon lower (func $wasi "write") (memory $libc "memory")))
    (core func $arguments (canon lower (func $wasi "arguments")
      (memory $libc "memory") (realloc (func $libc "realloc")) string-encoding=utf16))
    (core module $code
      (import "libc" "memory" (memory 1))
      (import "libc" "table" (table 2 funcref))
      (import "" "new" (func $new (param i32) (result i32)))
      (import "" "drop" (func $drop (param i32)))
      (import "" "stdout" (func $stdout (result i32)))
      (import "" "write" (func $write (param i32 i32 i32 i32)))
      (import "" "arguments" (func $arguments (param i32)))
      (data (i32.const 100) "dropped\n")
      (elem (i32.const 0) $destructor)
      (elem declare func $stdout)
      (func $print (param $stream i32) (param $string i32)
        (call $write (local.get $stream) (i32.load (local.get $string))
          (i32.shl (i32.load offset=4 (local.get $string)) (i32.const 1)) (i32.const 16)))
      (func $destructor (param i32)
        (call $write (call $stdout) (i32.const 100) (i32.const 8) (i32.const 16)))
      (func (export "make") (param $text i32) (param $len i32) (param $mistake i32) (result i32)
        (loop $again (br_if $again (i32.eq (local.get $mistake) (i32.const 1))))
        (if (i32.eq (local.get $mistake) (i32.const 2))
          (then (call $write (i32.const 1) (i32.const 100) (i32.const 8) (i32.const 16))))
        (if (i32.eq (local.get $mistake) (i32.const 4))
          (then (table.set (i32.const 1) (ref.func $stdout))))
        (i32.store (i32.const 32) (local.get $text))
        (i32.store (i32.const 36) (local.get $len))
        (call $new (i32.const 32)))
      (func (export "show") (param $note i32) (param $stream i32)
        (call $print (local.get $stream) (local.get $note))
        (call $arguments (i32.const 0))
        (call $print (local.get $stream) (i32.add (i32.load (i32.const 0)) (i32.const 8)))
        (if (i32.ne (i32.load (i32.const 4)) (i32.const 5)) (then (call $drop (local.get $stream))))))
    (core instance $code (instantiate $code (with "libc" (instance $libc)) (with "" (instance
      (export "new" (func $new)) (export "drop" (func $drop)) (export "stdout" (func $stdout))
      (export "write" (func $write)) (export "arguments" (func $arguments))))))
    (export $note' "note" (type $note))
    (func (export "make") (param "text" string) (param "mistake" u32) (result (own $note'))
      (canon lift (core func $code "make")
        (memory $libc "memory") (realloc (func $libc "realloc")) string-encoding=utf16))
    (func (export "show") (param "note" (borrow $note')) (param "to" (borrow $stream))
      (canon lift (core func $code "show"))))

  (component $main
    (import "wasi" (instance $wasi (type $wasi)))
    (alias export $wasi "stream" (type $stream))
    (import "note" (type $note (sub resource)))
    (import "make" (func $make (param "text" string) (param "mistake" u32) (result (own $note))))
    (import "show" (func $show (param "note" (borrow $note)) (param "to" (borrow $stream))))
    (core instance $libc (instantiate $libc))
    (core func $drop (canon resource.drop $note))
    (core func $make (canon lower (func $make) (memory $libc "memory")))
    (core func $show (canon lower (func $show)))
    (core func $stdout (canon lower (func $wasi "stdout")))
    (core func $write (canon lower (func $wasi "write") (memory $libc "memory")))
    (core func $arguments (canon lower (func $wasi "arguments")
      (memory $libc "memory") (realloc (func $libc "realloc"))))
    (core module $code
      (import "libc" "memory" (memory 1))
      (import "" "drop" (func $drop (param i32)))
      (import "" "make" (func $make (param i32 i32 i32) (result i32)))
      (import "" "show" (func $show (param i32 i32)))
      (import "" "stdout" (func $stdout (result i32)))
      (import "" "write" (func $write (param i32 i32 i32 i32)))
      (import "" "arguments" (func $arguments (param i32)))
      (data (i32.const 100) "done\n")
      (func (export "run") (result i32) (local $stream i32) (local $text i32) (local $len i32) (local $note i32)
        (call $arguments (i32.const 0))
        (local.set $text (i32.load offset=8 (i32.load (i32.const 0))))
        (local.set $len (i32.load offset=12 (i32.load (i32.const 0))))
        (call $write (local.tee $stream (call $stdout)) (local.get $text) (local.get $len) (i32.const 16))
        (local.set $note
          (call $make (local.get $text) (local.get $len) (i32.sub (i32.load (i32.const 4)) (i32.const 2))))
        (call $show (local.get $note) (local.get $stream))
        (call $drop (local.get $note))
        (call $write (local.get $stream) (i32.const 100) (i32.const 5) (i32.const 16))
        (i32.eqz (local.get $len))))
    (core instance $code (instantiate $code (with "libc" (instance $libc)) (with "" (instance
      (export "drop" (func $drop)) (export "make" (func $make)) (export "show" (func $show))
      (export "stdout" (func $stdout)) (export "write" (func $write))
      (export "arguments" (func $arguments))))))
    (func (export "run") (result (result)) (canon lift (core func $code "run"))))

  (instance $library (instantiate $library (with "wasi" (instance $wasi))))
  (instance $main (instantiate $main
    (with "wasi" (instance $wasi))
    (with "note" (type $library "note"))
    (with "make" (func $library "make"))
    (with "show" (func $library "show"))))
  (export "wasi:cli/run@0.2.0" (instance $main)))
