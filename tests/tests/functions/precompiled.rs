//! Compiling ahead of time. `cargo xtask test examples` also runs such code in a host without the compiler.
#![expect(unsafe_code, reason = "loads native code")]

use std::env::consts::ARCH;

use thinwall::{Bounds, Cpu, Error, Isolation, Program, Runtime, Target};
use thinwall_tests::{TOOLS, pure_function, strategies};

use crate::{RUNTIME, refused, words};

fn load(runtime: &Runtime, code: &[u8]) -> Result<Program, Error> {
    // SAFETY: these tests have compiled the code, and the checksum catches what they damage.
    unsafe { runtime.load_precompiled_bytes(code) }
}

fn echo(target: &Target) -> Result<Vec<u8>, Error> {
    Runtime::builder().precompile_bytes(target, pure_function("", "(call $echo)"))
}

#[test]
fn every_kind_of_guest_runs_precompiled_under_every_strategy() {
    for &bounds in strategies() {
        let mut options = Runtime::builder();
        let runtime = options.bounds(bounds).build().unwrap();
        let command = |text: &str| {
            load(&runtime, &options.precompile_bytes(&Target::default(), text).unwrap())
                .unwrap()
                .command()
        };
        let data = format!(r#"(data (i32.const 4096) "{}")"#, "d".repeat(200_000));
        let reads = "(call $echo) (i32.store offset=8 (call $get (i32.const 8)) (i32.const 99999))";
        let function = command(&pure_function(&data, reads)).function(["set"]).unwrap();
        assert_eq!(function.invoke(&words("abc")).unwrap(), words("ddd"), "{bounds}");
        for isolation in [Isolation::Thread, Isolation::Process] {
            let output =
                command(include_str!("../../guests/threaded.wat")).linux(isolation).output();
            assert_eq!(output.unwrap().stdout, b"from a thread\n", "{bounds}");
        }
        if matches!(bounds, Bounds::Mprotect | Bounds::Clamp) {
            assert_eq!(
                command(include_str!("../../guests/hello.wat")).output().unwrap().stdout,
                b"from WASI\n"
            );
        }
    }
}

#[test]
fn no_file_makes_itself_native_code() {
    let code = echo(&Target::default()).unwrap();
    assert!(matches!(RUNTIME.load_bytes(&code), Err(Error::Precompiled { .. })));
    assert!(matches!(RUNTIME.load_layer_bytes(&code), Err(Error::Precompiled { .. })));
    refused(load(&RUNTIME, b"(module)"), "not precompiled");
}

#[test]
fn damage_anywhere_is_refused() {
    let code = echo(&Target::default()).unwrap();
    for at in (30..code.len()).step_by(97).chain([code.len() - 1]) {
        let mut changed = code.clone();
        changed[at] ^= 1;
        refused(load(&RUNTIME, &changed), "damaged or cut off");
        refused(load(&RUNTIME, &code[..at]), "damaged or cut off");
    }
}

#[test]
fn code_for_other_options_or_another_release_is_refused_by_name() {
    let code = echo(&Target::default()).unwrap();
    for (runtime, reason) in [
        (Runtime::builder().bounds(Bounds::Trap).build(), "bounds mprotect, and here that is trap"),
        (Runtime::builder().interruptible(false).build(), "interruptible true"),
    ] {
        refused(load(&runtime.unwrap(), &code), reason);
    }
    let mut old = code[..code.len() - 4].to_vec();
    let version = old.windows(8).position(|bytes| bytes == b"release ").unwrap() + 8;
    old[version] = b'x';
    old.extend(crc32fast::hash(&old).to_le_bytes());
    refused(load(&RUNTIME, &old), "made for release x.");
}

#[test]
fn a_target_names_an_architecture_and_a_cpu() {
    for other in ["x86_64", "aarch64", "riscv64gc"].into_iter().filter(|it| !it.starts_with(ARCH)) {
        let foreign = Target::new(format!("{other}-unknown-linux-gnu"));
        // Wasmtime copies with vectors, which riscv64gc alone lacks.
        let code = Runtime::builder().precompile_bytes(&foreign, TOOLS).unwrap();
        let architecture = other.trim_end_matches("gc");
        refused(load(&RUNTIME, &code), &format!("made for architecture {architecture},"));
        refused(echo(&foreign.cpu(Cpu::Native)), "no CPU native");
    }
    refused(echo(&Target::new("x86_64-pc-windows-msvc")), "the targets are");
    refused("pentium".parse::<Cpu>(), "x86-64-v3");

    let mut cpus = vec![Cpu::Native];
    cpus.extend((ARCH == "x86_64").then_some(Cpu::X86_64V2));
    for target in cpus.into_iter().map(|cpu| Target::default().cpu(cpu)) {
        let function = load(&RUNTIME, &echo(&target).unwrap()).unwrap().command().function(["set"]);
        assert_eq!(function.unwrap().invoke(&words("a")).unwrap(), words("a"), "{target:?}");
    }
}
