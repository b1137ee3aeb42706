;; Passes strings from one component's memory to another's. The exports have the names and the types
;; that Wasmtime's adapters ask for. Those have checked that each range lies in its memory.
;;
;; An encoding is 0 for UTF-8, 1 for UTF-16 and 2 for Latin-1, so its lowest bit is the logarithm of
;; the size of a code unit. Lengths count code units.
(module
  (import "" "from" (memory $from 0))
  (import "" "to" (memory $to 0))
  (import "" "trap" (func $trap (param i32)))

  ;; No trap of Wasmtime's has this number.
  (func $invalid_string (call $trap (i32.const -1)) unreachable)

  ;; The character at $at and its length, where $left units remain.
  (func $decode_utf8 (param $at i32) (param $left i32) (result i32 i32)
    (local $char i32) (local $len i32) (local $done i32) (local $byte i32)
    (local.set $char (i32.load8_u $from (local.get $at)))
    (if (i32.lt_u (local.get $char) (i32.const 0x80))
      (then (return (local.get $char) (i32.const 1))))
    (local.set $len (i32.clz (i32.xor (i32.shl (local.get $char) (i32.const 24)) (i32.const -1))))
    (if (i32.or (i32.gt_u (i32.sub (local.get $len) (i32.const 2)) (i32.const 2))
                (i32.gt_u (local.get $len) (local.get $left)))
      (then (call $invalid_string)))
    (local.set $char (i32.and (local.get $char) (i32.shr_u (i32.const 0x7f) (local.get $len))))
    (local.set $done (i32.const 1))
    (loop $next
      (local.set $byte
        (i32.xor (i32.load8_u $from (i32.add (local.get $at) (local.get $done))) (i32.const 0x80)))
      (if (i32.gt_u (local.get $byte) (i32.const 0x3f)) (then (call $invalid_string)))
      (local.set $char (i32.or (i32.shl (local.get $char) (i32.const 6)) (local.get $byte)))
      (br_if $next
        (i32.lt_u (local.tee $done (i32.add (local.get $done) (i32.const 1))) (local.get $len))))
    ;; Too long a form, a surrogate, or beyond Unicode.
    (if (i32.or (i32.ne (call $length (i32.const 0) (local.get $char)) (local.get $len))
          (i32.or (i32.eq (i32.shr_u (local.get $char) (i32.const 11)) (i32.const 0x1b))
                  (i32.gt_u (local.get $char) (i32.const 0x10ffff))))
      (then (call $invalid_string)))
    (local.get $char) (local.get $len))

  (func $decode_utf16 (param $at i32) (param $left i32) (result i32 i32)
    (local $high i32) (local $low i32)
    (local.set $high (i32.load16_u $from (local.get $at)))
    (if (i32.ne (i32.shr_u (local.get $high) (i32.const 11)) (i32.const 0x1b))
      (then (return (local.get $high) (i32.const 1))))
    (if (i32.lt_u (local.get $left) (i32.const 2)) (then (call $invalid_string)))
    (local.set $high (i32.xor (local.get $high) (i32.const 0xd800)))
    (local.set $low (i32.xor (i32.load16_u $from offset=2 (local.get $at)) (i32.const 0xdc00)))
    (if (i32.gt_u (i32.or (local.get $high) (local.get $low)) (i32.const 0x3ff))
      (then (call $invalid_string)))
    (i32.add (i32.or (i32.shl (local.get $high) (i32.const 10)) (local.get $low))
             (i32.const 0x10000))
    (i32.const 2))

  ;; How many units a character takes.
  (func $length (param $encoding i32) (param $char i32) (result i32)
    (i32.add (i32.const 1) (i32.gt_u (local.get $char) (i32.const 0xffff)))
    (if (param i32) (result i32) (i32.eqz (local.get $encoding))
      (then (i32.add (i32.gt_u (local.get $char) (i32.const 0x7f)))
            (i32.add (i32.gt_u (local.get $char) (i32.const 0x7ff))))))

  (func $encode (param $encoding i32) (param $at i32) (param $char i32) (param $len i32)
    (local $last i32)
    (if (i32.eq (local.get $encoding) (i32.const 1))
      (then
        (if (i32.eq (local.get $len) (i32.const 2))
          (then
            (i32.store16 $to offset=2 (local.get $at)
              (i32.or (i32.and (local.get $char) (i32.const 0x3ff)) (i32.const 0xdc00)))
            (local.set $char
              (i32.add (i32.shr_u (local.get $char) (i32.const 10)) (i32.const 0xd7c0)))))
        (return (i32.store16 $to (local.get $at) (local.get $char)))))
    (if (local.tee $last (i32.sub (local.get $len) (i32.const 1)))
      (then
        (loop $previous
          (i32.store8 $to (i32.add (local.get $at) (local.get $last))
            (i32.or (i32.and (local.get $char) (i32.const 0x3f)) (i32.const 0x80)))
          (local.set $char (i32.shr_u (local.get $char) (i32.const 6)))
          (br_if $previous (local.tee $last (i32.sub (local.get $last) (i32.const 1)))))
        (local.set $char (i32.or (local.get $char) (i32.shr_u (i32.const 0xf00) (local.get $len))))))
    (i32.store8 $to (local.get $at) (local.get $char)))

  ;; Converts until a character is above $most or has no room. Returns the units read and written.
  (func $convert
    (param $from i32) (param $source i32) (param $len i32)
    (param $to i32) (param $target i32) (param $room i32) (param $most i32) (result i32 i32)
    (local $read i32) (local $written i32) (local $char i32) (local $taken i32) (local $needed i32)
    (local $at i32) (local $left i32)
    (block $done
      (loop $next
        (br_if $done (i32.eqz (local.tee $left (i32.sub (local.get $len) (local.get $read)))))
        (local.set $at (i32.add (local.get $source)
          (i32.shl (local.get $read) (i32.and (local.get $from) (i32.const 1)))))
        (block $decoded (result i32 i32)
          (block $latin1 (block $utf16 (block $utf8
            (br_table $utf8 $utf16 $latin1 (local.get $from)))
            (br $decoded (call $decode_utf8 (local.get $at) (local.get $left))))
            (br $decoded (call $decode_utf16 (local.get $at) (local.get $left))))
          (i32.load8_u $from (local.get $at)) (i32.const 1))
        (local.set $taken)
        (br_if $done (i32.gt_u (local.tee $char) (local.get $most)))
        (local.set $needed (call $length (local.get $to) (local.get $char)))
        (br_if $done (i32.gt_u (local.get $needed) (i32.sub (local.get $room) (local.get $written))))
        (call $encode (local.get $to)
          (i32.add (local.get $target)
            (i32.shl (local.get $written) (i32.and (local.get $to) (i32.const 1))))
          (local.get $char) (local.get $needed))
        (local.set $read (i32.add (local.get $read) (local.get $taken)))
        (local.set $written (i32.add (local.get $written) (local.get $needed)))
        (br $next)))
    (local.get $read) (local.get $written))

  ;; Converts all to UTF-16, which takes no more units than the source. Returns how many it takes.
  (func $to_utf16 (param $from i32) (param $source i32) (param $len i32) (param $target i32) (result i32)
    (return (call $convert (local.get $from) (local.get $source) (local.get $len)
      (i32.const 1) (local.get $target) (local.get $len) (i32.const -1))))

  (func $to_latin1 (param $from i32) (param $source i32) (param $len i32) (param $target i32) (result i32 i32)
    (call $convert (local.get $from) (local.get $source) (local.get $len)
      (i32.const 2) (local.get $target) (local.get $len) (i32.const 0xff)))

  ;; The first pass takes only ASCII.
  (func $to_utf8
    (param $from i32) (param $source i32) (param $len i32)
    (param $target i32) (param $room i32) (param $is_first_pass i32) (result i32 i32)
    (call $convert (local.get $from) (local.get $source) (local.get $len)
      (i32.const 0) (local.get $target) (local.get $room)
      (select (i32.const 0x7f) (i32.const -1) (local.get $is_first_pass))))

  ;; Widens the Latin-1 that the target starts with, and appends the source. Returns the whole length.
  (func $to_compact_utf16
    (param $from i32) (param $source i32) (param $len i32) (param $target i32) (param $latin1 i32)
    (result i32)
    (local $at i32)
    (if (local.tee $at (local.get $latin1))
      (then
        (loop $previous
          (local.set $at (i32.sub (local.get $at) (i32.const 1)))
          (i32.store16 $to (i32.add (local.get $target) (i32.shl (local.get $at) (i32.const 1)))
            (i32.load8_u $to (i32.add (local.get $target) (local.get $at))))
          (br_if $previous (local.get $at)))))
    (i32.add (local.get $latin1)
      (call $to_utf16 (local.get $from) (local.get $source) (local.get $len)
        (i32.add (local.get $target) (i32.shl (local.get $latin1) (i32.const 1))))))

  (func $copy_utf8 (export "copy_utf8") (param $source i32) (param $left i32) (param $target i32)
    (local $step i32)
    (memory.copy $to $from (local.get $target) (local.get $source) (local.get $left))
    (loop $next
      (if (i32.eqz (local.get $left)) (then return))
      (local.set $step
        (block $length (result i32)
          (if (i32.ge_u (local.get $left) (i32.const 8))
            (then (drop (br_if $length (i32.const 8) (i64.eqz
              (i64.and (i64.load $from (local.get $source)) (i64.const 0x8080808080808080)))))))
          (drop (br_if $length (i32.const 1)
            (i32.lt_u (i32.load8_u $from (local.get $source)) (i32.const 0x80))))
          (br $length (call $decode_utf8 (local.get $source) (local.get $left)))))
      (local.set $source (i32.add (local.get $source) (local.get $step)))
      (local.set $left (i32.sub (local.get $left) (local.get $step)))
      (br $next)))

  (func $copy_latin1 (export "copy_latin1") (param i32 i32 i32)
    (memory.copy $to $from (local.get 2) (local.get 0) (local.get 1)))
  (func $copy_utf16 (export "copy_utf16") (param i32 i32 i32)
    (drop (call $to_utf16 (i32.const 1) (local.get 0) (local.get 1) (local.get 2))))
  (func $latin1_to_utf16 (export "latin1_to_utf16") (param i32 i32 i32)
    (drop (call $to_utf16 (i32.const 2) (local.get 0) (local.get 1) (local.get 2))))
  (func $utf8_to_utf16 (export "utf8_to_utf16") (param i32 i32 i32) (result i32)
    (call $to_utf16 (i32.const 0) (local.get 0) (local.get 1) (local.get 2)))
  (func $utf8_to_latin1 (export "utf8_to_latin1") (param i32 i32 i32) (result i32 i32)
    (call $to_latin1 (i32.const 0) (local.get 0) (local.get 1) (local.get 2)))
  (func $utf16_to_latin1 (export "utf16_to_latin1") (param i32 i32 i32) (result i32 i32)
    (call $to_latin1 (i32.const 1) (local.get 0) (local.get 1) (local.get 2)))
  (func $utf16_to_utf8 (export "utf16_to_utf8") (param i32 i32 i32 i32 i32) (result i32 i32)
    (call $to_utf8 (i32.const 1) (local.get 0) (local.get 1) (local.get 2) (local.get 3) (local.get 4)))
  (func $latin1_to_utf8 (export "latin1_to_utf8") (param i32 i32 i32 i32 i32) (result i32 i32)
    (call $to_utf8 (i32.const 2) (local.get 0) (local.get 1) (local.get 2) (local.get 3) (local.get 4)))
  (func $utf8_to_compact_utf16 (export "utf8_to_compact_utf16") (param i32 i32 i32 i32 i32) (result i32)
    (call $to_compact_utf16 (i32.const 0) (local.get 0) (local.get 1) (local.get 2) (local.get 4)))
  (func $utf16_to_compact_utf16 (export "utf16_to_compact_utf16") (param i32 i32 i32 i32 i32) (result i32)
    (call $to_compact_utf16 (i32.const 1) (local.get 0) (local.get 1) (local.get 2) (local.get 4)))

  ;; Returns the length, with its highest bit set unless all of the string is Latin-1.
  (func $utf16_to_compact_probably_utf16 (export "utf16_to_compact_probably_utf16")
    (param $source i32) (param $len i32) (param $target i32) (result i32)
    (drop (call $to_latin1 (i32.const 1) (local.get $source) (local.get $len) (local.get $target)))
    (if (i32.eq (local.get $len)) (then (return (local.get $len))))
    (i32.or (call $to_utf16 (i32.const 1) (local.get $source) (local.get $len) (local.get $target))
            (i32.const 0x80000000))))
