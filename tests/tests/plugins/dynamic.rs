//! Calls with values whose types are known only when the host runs.

use thinwall::wasmtime::Val;
use thinwall::{Error, Instance};

use crate::{assert_says, ended, load};

fn instance() -> Instance {
    let module = r#"(module
        (func (export "swap") (param i32 f64) (result f64 i32) local.get 1 local.get 0)
        (func (export "reference") (param externref))
        (func (export "trap") unreachable))"#;
    load(module).command().instantiate().unwrap()
}

#[tokio::test]
async fn values_go_in_and_come_out() {
    let mut instance = instance();
    let args = [Val::I32(-3), 0.5_f64.into()];
    let blocking = instance.call_dynamic("swap", &args).unwrap();
    let spawned = tokio::spawn(async move { instance.call_dynamic_async("swap", &args).await });
    for results in [blocking, spawned.await.unwrap().unwrap()] {
        assert_eq!((results.len(), results[0].f64(), results[1].i32()), (2, Some(0.5), Some(-3)));
    }
}

#[test]
fn wrong_values_leave_the_guest_alive_and_a_trap_does_not() {
    let mut instance = instance();
    for (name, args, cause) in [
        ("swap", &[Val::I32(0)][..], "the arguments are (i32)"),
        ("swap", &[Val::I32(0), Val::F32(0)], "the arguments are (i32, f32)"),
        ("swap", &[Val::I32(0), Val::null_func_ref()], "the arguments are (i32, ref)"),
        ("reference", &[Val::null_extern_ref()], "only numbers and vectors"),
        ("thinwall.check", &[Val::I32(0)], "no such function"),
    ] {
        assert_says(instance.call_dynamic(name, args).unwrap_err(), cause);
    }
    assert!(ended(instance.call_dynamic("trap", &[])).trap().is_some());
    assert!(matches!(instance.call_dynamic("trap", &[]), Err(Error::AlreadyEnded(_))));
}
