//! Ruby, which is a reactor, so that Wizer can capture it too.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use thinwall::{Command, Host, Instance, Program, Runtime};
use wasmtime::{Store, WasmParams, WasmResults};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wizer::{InstanceState, SnapshotVal, ValType, Wizer};

use crate::peer::Peer;

/// The imports from `canonical_abi` that can return their argument.
pub(crate) const IDENTITIES: [&str; 2] = ["resource_new_rb-abi-value", "resource_get_rb-abi-value"];

/// An instance of either runtime.
pub(crate) trait Guest {
    fn call<P: WasmParams + 'static, R: WasmResults + 'static>(
        &mut self,
        name: &str,
        params: P,
    ) -> R;

    fn write(&mut self, address: u32, bytes: &[u8]);

    fn read(&mut self, address: u32) -> u32;

    fn alloc(&mut self, bytes: &[u8]) -> u32 {
        let address = self.call("cabi_realloc", (0, 0, 4, u32::try_from(bytes.len()).unwrap()));
        self.write(address, bytes);
        address
    }
}

impl Guest for Instance {
    fn call<P: WasmParams + 'static, R: WasmResults + 'static>(
        &mut self,
        name: &str,
        params: P,
    ) -> R {
        self.call(name, params).unwrap()
    }

    fn write(&mut self, address: u32, bytes: &[u8]) {
        self.write(address, bytes).unwrap();
    }

    fn read(&mut self, address: u32) -> u32 {
        self.read_u32s::<1>(address).unwrap()[0]
    }
}

struct OnPeer(Store<WasiP1Ctx>, wasmtime::Instance);

impl OnPeer {
    fn new(peer: &Peer) -> Self {
        let (store, instance) = peer.instantiate(&mut WasiCtxBuilder::new());
        Self(store, instance)
    }

    fn memory(&mut self, name: &str) -> &mut [u8] {
        self.1.get_memory(&mut self.0, name).unwrap().data_mut(&mut self.0)
    }

    fn started(peer: &Peer) -> Self {
        let mut ruby = Self::new(peer);
        ruby.call::<(), ()>("_initialize", ());
        start(ruby)
    }
}

impl Guest for OnPeer {
    fn call<P: WasmParams + 'static, R: WasmResults + 'static>(
        &mut self,
        name: &str,
        params: P,
    ) -> R {
        self.1.get_typed_func(&mut self.0, name).unwrap().call(&mut self.0, params).unwrap()
    }

    fn write(&mut self, address: u32, bytes: &[u8]) {
        self.memory("memory")[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read(&mut self, address: u32) -> u32 {
        u32::from_le_bytes(*self.memory("memory")[address as usize..].first_chunk().unwrap())
    }
}

impl InstanceState for OnPeer {
    async fn global_get(&mut self, name: &str, _: ValType) -> SnapshotVal {
        SnapshotVal::I32(
            self.1.get_global(&mut self.0, name).unwrap().get(&mut self.0).unwrap_i32(),
        )
    }

    async fn memory_contents(&mut self, name: &str, contents: impl FnOnce(&[u8]) + Send) {
        contents(self.memory(name));
    }
}

fn start<G: Guest>(mut ruby: G) -> G {
    let args = [ruby.alloc(b"ruby\0"), 5, ruby.alloc(b"-e_=0\0"), 6];
    let list = ruby.alloc(args.map(u32::to_le_bytes).as_flattened());
    ruby.call::<_, ()>("ruby-init: func(args: list<string>) -> ()", (list, 2));
    ruby
}

pub(crate) fn evaluate(ruby: &mut impl Guest) {
    const CODE: &[u8] = b"(1..6).sum * 2 == 42 or raise";
    const EVAL: &str =
        "rb-eval-string-protect: func(str: string) -> tuple<handle<rb-abi-value>, s32>";

    let code = (ruby.alloc(CODE), u32::try_from(CODE.len()).unwrap());
    let reply: u32 = ruby.call(EVAL, code);
    assert_eq!(ruby.read(reply + 4), 0, "Ruby has raised an exception");
}

fn command(program: &Program) -> Command {
    let mut command = program.command();
    for name in IDENTITIES {
        command.host_fn("canonical_abi", name, |_: &mut Host<'_>, value: u32| Ok(value));
    }
    command.stub_unknown_imports().share_random_state().clone()
}

fn wizen(wasm: &[u8]) -> Vec<u8> {
    let wizer = Wizer::new();
    let (context, instrumented) = wizer.instrument(wasm).unwrap();
    let mut ruby = OnPeer::started(&Peer::new(&instrumented));
    let snapshot = pin!(wizer.snapshot(&context, &mut ruby));
    let Poll::Ready(wasm) = snapshot.poll(&mut Context::from_waker(Waker::noop())) else {
        unreachable!("nothing waits")
    };
    wasm.unwrap()
}

pub(crate) struct Ruby {
    cold: Command,
    pub(crate) snapshot: Command,
    /// Cold, and from Wizer's snapshot.
    peers: [Peer; 2],
}

impl Ruby {
    pub(crate) fn new(wasm: &[u8]) -> Self {
        let cold = command(&Runtime::new().unwrap().load_bytes(wasm).unwrap());
        let snapshot = command(&start(cold.instantiate().unwrap()).snapshot().unwrap());
        Self { cold, snapshot, peers: [wasm, &wizen(wasm)].map(Peer::new) }
    }

    pub(crate) fn request(&self) -> [Box<dyn FnMut()>; 4] {
        let ([peer, wizened], cold, snapshot) =
            (self.peers.clone(), self.cold.clone(), self.snapshot.clone());
        [
            Box::new(move || evaluate(&mut start(cold.instantiate().unwrap()))),
            Box::new(move || evaluate(&mut OnPeer::started(&peer))),
            Box::new(move || evaluate(&mut snapshot.instantiate().unwrap())),
            Box::new(move || evaluate(&mut OnPeer::new(&wizened))),
        ]
    }
}
