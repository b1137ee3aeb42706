//! The conventions of a guest's allocator.

use thinwall::{Error, Host, Instance};

use crate::{assert_says, ended, load};

/// Its functions log their arguments from address 0 on, a byte each, and allocate at 100.
const GUEST: &str = r#"(module (memory (export "memory") 1) (global $end (mut i32) (i32.const 0))
    (func $log (param i32)
        (i32.store8 (global.get $end) (local.get 0))
        (global.set $end (i32.add (global.get $end) (i32.const 1))))
    (func $malloc (export "malloc") (param i32) (result i32) (call $log (local.get 0)) i32.const 100)
    (func $calloc (export "calloc") (param i32 i32) (result i32)
        (call $log (local.get 0)) (call $malloc (local.get 1)))
    (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
        (call $log (local.get 0)) (call $log (local.get 1)) (call $calloc (local.get 2) (local.get 3)))
    (export "free" (func $log))
    (export "__free" (func $calloc))
    (func (export "aligned free") (param i32 i32 i32)
        (call $log (local.get 0)) (call $log (local.get 1)) (call $log (local.get 2)))
    (func (export "full") (param i32) (result i32) i32.const 0)
    (func (export "wild") (param i32) (result i32) i32.const -1)
    (func (export "trap") (param i32) (result i32) unreachable)
    (func (export "wide") (param i64) (result i32) unreachable)
    (func (export "tail") (param i32 i32) (result i64) i64.const 0x65_0000_0002))"#;

fn instance(alloc: &str, free: Option<&str>) -> Instance {
    load(GUEST).command().allocator(alloc, free).instantiate().unwrap()
}

#[test]
fn each_function_gets_the_arguments_that_its_type_asks_for() {
    for (alloc, free, log) in [
        ("malloc", Some("free"), &[3, 100, 101][..]),
        ("malloc", Some("__free"), &[3, 100, 3, 101, 2]),
        ("calloc", Some("aligned free"), &[3, 1, 100, 3, 1, 101, 2, 1]),
        ("cabi_realloc", None, &[0, 0, 1, 3]),
    ] {
        let mut instance = instance(alloc, free);
        assert_eq!(instance.call_bytes("tail", "abc").unwrap(), b"bc");
        assert_eq!(instance.read(0, 20).unwrap(), [log, &[0; 20][log.len()..]].concat());
    }
}

#[tokio::test]
async fn bytes_are_copied_into_an_allocation() {
    let mut instance = instance("malloc", None);
    assert_eq!(instance.alloc_bytes("abc").unwrap(), 100);
    assert_eq!(instance.alloc_bytes_async("x").await.unwrap(), 100);
    assert_eq!(instance.read(100, 3).unwrap(), b"xbc");
}

#[test]
fn numbers_are_read_from_any_address_in_the_memory() {
    let module = r#"(module (import "host" "sum" (func $sum (param i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 1) "\01\02\00\00\07")
        (func (export "sum") (param i32) (result i32) (call $sum (local.get 0))))"#;
    let sum = |host: &mut Host<'_>, address: u32| host.read_u32s(address).map(|[a, b]| a + b);
    let mut instance = load(module).command().host_fn("host", "sum", sum).instantiate().unwrap();
    assert_eq!(instance.read_u32s(1).unwrap(), [0x201, 7]);
    assert_eq!(instance.call::<_, u32>("sum", 1).unwrap(), 0x208);
    assert_says(instance.read_u32s::<2>(0xfff9).unwrap_err(), "8 bytes at 0xfff9 are not all in");
}

#[test]
fn an_allocator_that_does_not_fit_or_has_no_room_is_an_error() {
    for (alloc, free, cause) in [
        ("missing", None, r#""missing": the guest exports no such function"#),
        ("malloc", Some("gone"), r#""gone": the guest exports no such function"#),
        ("wide", None, "an allocator takes one, two or four `i32`"),
        ("free", None, "and returns one"),
        ("malloc", Some("cabi_realloc"), "a function that frees takes"),
        ("full", None, "no room for 3 bytes"),
        ("wild", None, "are not all in the guest's export `memory`"),
    ] {
        let mut instance = instance(alloc, free);
        let error = instance.alloc_bytes("abc").unwrap_err();
        assert!(matches!(error, Error::Call { .. }));
        assert_says(error, cause);
        instance.call::<_, ()>("free", 0).unwrap();
    }
    let unnamed = load(GUEST).command().instantiate().unwrap().alloc_bytes("");
    assert_says(unnamed.unwrap_err(), "`Command::allocator`");
    assert!(ended(instance("trap", None).alloc_bytes("")).trap().is_some());
}
