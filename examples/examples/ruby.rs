//! Evaluates Ruby with ruby.wasm: `cargo run --release --example ruby -- FILE CODE`.

use anyhow::{Result, bail, ensure};
use thinwall::{Command, Host, Instance, Runtime};

const EVAL: &str = "rb-eval-string-protect: func(str: string) -> tuple<handle<rb-abi-value>, s32>";

fn main() -> Result<()> {
    let [_, file, code] = &Vec::from_iter(std::env::args())[..] else { bail!("give FILE CODE") };
    let mut ruby = link(&mut Runtime::new()?.load(file)?.command()).instantiate()?;
    init(&mut ruby)?;
    println!("{}", eval(&mut ruby, code).or_else(|_| bail!(eval(&mut ruby, "$!.inspect")?))?);
    Ok(())
}

pub(crate) fn link(command: &mut Command) -> &mut Command {
    let identity = |_: &mut Host<'_>, value: u32| Ok(value);
    command.host_fn("canonical_abi", "resource_new_rb-abi-value", identity);
    command.host_fn("canonical_abi", "resource_get_rb-abi-value", identity);
    command.stub_unknown_imports().allocator("cabi_realloc", None)
}

pub(crate) fn init(ruby: &mut Instance) -> Result<()> {
    let args = [ruby.alloc_bytes("ruby\0")?, 5, ruby.alloc_bytes("-e_=0\0")?, 6];
    let list = ruby.alloc_bytes(args.map(u32::to_le_bytes).as_flattened())?;
    Ok(ruby.call("ruby-init: func(args: list<string>) -> ()", (list, 2))?)
}

pub(crate) fn eval(ruby: &mut Instance, code: &str) -> Result<String> {
    let code = format!("begin;{code}\nend.to_s");
    let args = (ruby.alloc_bytes(&code)?, u32::try_from(code.len())?);
    let [value, state] = ruby.call(EVAL, args).and_then(|reply| ruby.read_u32s(reply))?;
    ensure!(state == 0, "Ruby has raised an exception; evaluate `$!` to see it");
    let reply = ruby.call("rstring-ptr: func(value: handle<rb-abi-value>) -> string", value)?;
    let text = ruby.read_u32s(reply).and_then(|[address, len]| ruby.read(address, len))?;
    ruby.call::<_, ()>("cabi_post_rstring-ptr", reply)?;
    ruby.call::<u32, ()>("canonical_abi_drop_rb-abi-value", value)?;
    Ok(String::from_utf8(text)?)
}
