//! The commands of docs/unikernel.md, as they are written but for the port and the accelerator.

use std::net::TcpListener;

use crate::*;

#[test]
fn the_manual_leads_from_a_program_to_a_page() {
    let Some(folder) = Folder::new() else { return };
    let libraries = folder.shell("rustc --print target-libdir --target wasm32-wasip2");
    if !can_run(Path::new(libraries.trim()).exists(), "Rust's target wasm32-wasip2") {
        return;
    }
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let page =
        include_str!("../../../../docs/unikernel.md").replace("8080", &address.port().to_string());
    let blocks = Vec::from_iter(
        page.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap().1),
    );
    folder.write("hello.rs", blocks[0]);
    for script in &blocks[1..] {
        let script = script.replace("thinwall boot --tcp", "exec $T boot --accel tcg --tcp");
        let script =
            script.replace("thinwall", "$T").replace(QEMU, &format!("exec {QEMU} -accel tcg"));
        let mut server = Running(folder.script(&script).spawn().unwrap());
        wait_until(|| {
            assert_eq!(server.0.try_wait().unwrap(), None, "{script}");
            try_to_get(address).is_some_and(|it| it.ends_with("\r\n\r\nHello from a unikernel\n"))
        });
    }
    assert_eq!(blocks.len(), 3);
}
