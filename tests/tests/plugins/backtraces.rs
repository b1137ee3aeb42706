//! The names in a backtrace. The tests of `thinwall cc` have files and lines.

use thinwall::Runtime;

#[test]
fn names_from_rust_and_cpp_are_demangled_and_others_are_kept() {
    let module = r#"(module
        (func $f unreachable)
        (func $_ZN4core9panicking5panic17h0123456789abcdefE call 0)
        (func $_RNvCs1234_7mycrate3foo call 1)
        (func $_ZN5shape4areaEi call 2)
        (func $_Zebra (export "_start") call 3))"#;
    let status = Runtime::new().unwrap().load_bytes(module).unwrap().command().status().unwrap();
    let names = Vec::from_iter(status.trap().unwrap().backtrace());
    assert_eq!(
        names,
        ["f", "core::panicking::panic", "mycrate::foo", "shape::area(int)", "_Zebra"]
    );
}
