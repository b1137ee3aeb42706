//! `wasi:io/poll`.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::mem::MaybeUninit;

use thinwall_wasi_common::snapshot::{Reader, Writer, damaged};
use thinwall_wasi_common::sys::linux::WRITABLE;

use super::wait::{self, Interest};
use super::{InputStream, OutputStream};
use crate::canon::lift::{Lift, List};
use crate::canon::{self, lower};
use crate::clocks;
use crate::snapshot::{self, Saved};
use crate::sockets::{IncomingDatagrams, OutgoingDatagrams, TcpSocket, backlog};

/// A guest cannot be stopped while this module computes, so that must not take long.
const MAX_POLLED: usize = 1 << 20;

pub(crate) enum Pollable {
    Ready,
    /// Also always ready, but the child of this resource.
    ReadyChild {
        _parent: Rc<dyn Any>,
    },
    /// Ready from this time of the monotonic clock on.
    Timer(u64),
    Input(Rc<InputStream>),
    Output(Rc<OutputStream>),
    Tcp(Rc<TcpSocket>),
    Incoming(Rc<IncomingDatagrams>),
    Outgoing(Rc<OutgoingDatagrams>),
}

impl Pollable {
    fn interest(&self) -> Interest {
        match self {
            Self::Ready | Self::ReadyChild { .. } => Interest::Ready,
            Self::Timer(instant) => Interest::Deadline(*instant),
            Self::Input(stream) => stream.interest(),
            Self::Output(stream) => stream.interest(),
            Self::Tcp(socket) => socket.interest(),
            Self::Incoming(stream) => stream.interest(),
            Self::Outgoing(stream) => Interest::Events(stream.fd(), WRITABLE),
        }
    }
}

/// A number for its kind, and its instant or the representation of its stream.
impl Saved for Pollable {
    fn save(this: &Rc<Self>, to: &mut Writer) {
        let (kind, number) = match &**this {
            Self::Ready => (0, 0),
            Self::Timer(instant) => (0, *instant),
            Self::Input(stream) => (1, stream.id.0.get().into()),
            Self::Output(stream) => (2, stream.id.0.get().into()),
            _ => return to.refuse(&"a socket open"),
        };
        to.number(kind);
        to.number(number);
    }

    fn restore(from: &mut Reader) -> Rc<Self> {
        match from.number() {
            0_u8 => clocks::subscribe_instant(from.number()),
            1 => Rc::new(Self::Input(snapshot::parent(from))),
            2 => Rc::new(Self::Output(snapshot::parent(from))),
            _ => damaged(),
        }
    }
}

/// `subscribe`, for a resource whose operations end at once.
pub(crate) fn subscribe_ready<T: Any>(parent: Rc<T>) -> Rc<Pollable> {
    Rc::new(Pollable::ReadyChild { _parent: parent })
}

pub(crate) fn ready(pollable: Rc<Pollable>) -> u32 {
    backlog::send_some();
    wait::once(&mut [pollable.interest()], false).into()
}

pub(crate) fn block(pollable: Rc<Pollable>) {
    wait::until(|| pollable.interest());
}

pub(crate) fn poll(pollables: List) -> List {
    let handles = canon::array(pollables.address, pollables.len, 4, 4);
    if !(1..=MAX_POLLED).contains(&pollables.len) {
        trap!("`poll` takes from 1 to {MAX_POLLED} pollables, but was given {}", pollables.len)
    }
    let mut interests = Vec::with_capacity(pollables.len);
    let mut room = [const { MaybeUninit::<[u8; 4]>::uninit() }; 256];
    while interests.is_empty() {
        backlog::send_some();
        let mut rest = handles;
        while rest.len() > 0 {
            let batch = rest.take(size_of_val(&room)).read(&mut room).iter();
            interests
                .extend(batch.map(|it| Rc::<Pollable>::lift(u32::from_le_bytes(*it)).interest()));
        }
        if !wait::once(&mut interests, true) {
            interests.clear();
        }
    }
    let ready = (0..interests.len()).filter(|index| matches!(interests[*index], Interest::Ready));
    lower::list(ready.clone().count(), ready)
}
