//! The options that a guest can set on a socket. Any other gives `ENOPROTOOPT`.

use alloc::vec::Vec;
use core::time::Duration;

use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_abi::layout::Timeval;
use zerocopy::{FromBytes, IntoBytes};

use super::Result;
use crate::machine::PAGE;

const MAX_BUFFER: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Options {
    /// Nothing is kept in TIME-WAIT, so an address can always be used again.
    reuses_address: bool,
    pub(super) broadcasts: bool,
    /// These two take effect when a connection is made.
    pub(super) receive_buffer: Option<usize>,
    pub(super) send_buffer: Option<usize>,
    pub(super) receive_timeout: Option<Duration>,
    pub(super) send_timeout: Option<Duration>,
    /// Whether it is on, and its seconds. Closing does not wait for the peer, so only 0 has an effect.
    linger: [i32; 2],
    pub(super) hops: u8,
    keeps_alive: bool,
    /// The seconds before the first probe and between probes, and their number.
    probes: [i32; 3],
}

impl Default for Options {
    fn default() -> Self {
        Self {
            reuses_address: false,
            broadcasts: false,
            receive_buffer: None,
            send_buffer: None,
            receive_timeout: None,
            send_timeout: None,
            linger: [0; 2],
            hops: 64,
            keeps_alive: false,
            probes: [7200, 75, 9],
        }
    }
}

fn read<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_prefix(value).map(|(value, _)| value).or(Err(Errno::EINVAL))
}

fn read_timeout(value: &[u8]) -> Result<Option<Duration>> {
    let Timeval { tv_sec, tv_usec } = read(value)?;
    let micros = u32::try_from(tv_usec).ok().filter(|it| *it < 1_000_000).ok_or(Errno::EDOM)?;
    let timeout = Duration::new(tv_sec.clamp(0, i32::MAX.into()).cast_unsigned(), micros * 1000);
    Ok(Some(timeout).filter(|it| !it.is_zero()))
}

fn timeval(timeout: Option<Duration>) -> Vec<u8> {
    let timeout = timeout.unwrap_or_default();
    let (tv_sec, tv_usec) = (timeout.as_secs().cast_signed(), timeout.subsec_micros().into());
    Timeval { tv_sec, tv_usec }.as_bytes().into()
}

impl Options {
    /// The time between probes, and how long the peer may stay silent.
    pub(super) fn keep_alive(&self) -> Option<(Duration, Duration)> {
        let [idle, interval, count] = self.probes.map(|it| u64::from(it.unsigned_abs()));
        let times = [interval, idle + interval * count].map(Duration::from_secs);
        self.keeps_alive.then_some(times.into())
    }

    pub(super) fn resets_on_close(&self) -> bool {
        self.linger[0] != 0 && self.linger[1] == 0
    }

    pub(super) fn set(&mut self, level: i32, name: i32, value: &[u8]) -> Result {
        let number: i32 = read(value)?;
        let size = Some((number.cast_unsigned() as usize).clamp(PAGE, MAX_BUFFER));
        match (level, name) {
            (SOL_SOCKET, SO_REUSEADDR) => self.reuses_address = number != 0,
            (SOL_SOCKET, SO_BROADCAST) => self.broadcasts = number != 0,
            (SOL_SOCKET, SO_KEEPALIVE) => self.keeps_alive = number != 0,
            (SOL_SOCKET, SO_RCVBUF) => self.receive_buffer = size,
            (SOL_SOCKET, SO_SNDBUF) => self.send_buffer = size,
            (SOL_SOCKET, SO_RCVTIMEO) => self.receive_timeout = read_timeout(value)?,
            (SOL_SOCKET, SO_SNDTIMEO) => self.send_timeout = read_timeout(value)?,
            (SOL_SOCKET, SO_LINGER) => self.linger = read(value)?,
            (SOL_IP, IP_TTL) => {
                self.hops = number.try_into().ok().filter(|it| *it > 0).ok_or(Errno::EINVAL)?;
            }
            (SOL_TCP, TCP_KEEPIDLE..=TCP_KEEPCNT) if number < 1 => return Err(Errno::EINVAL),
            (SOL_TCP, TCP_KEEPIDLE..=TCP_KEEPCNT) => *self.probe(name) = number,
            _ => return Err(Errno::ENOPROTOOPT),
        }
        Ok(())
    }

    fn probe(&mut self, name: i32) -> &mut i32 {
        &mut self.probes[name.abs_diff(TCP_KEEPIDLE) as usize]
    }

    pub(super) fn get(mut self, level: i32, name: i32) -> Result<Vec<u8>> {
        // Linux reports twice the size that was set.
        let size = |size: Option<usize>| i32::try_from(2 * size.unwrap_or(64 << 10)).unwrap_or(0);
        let number: i32 = match (level, name) {
            (SOL_SOCKET, SO_REUSEADDR) => self.reuses_address.into(),
            (SOL_SOCKET, SO_BROADCAST) => self.broadcasts.into(),
            (SOL_SOCKET, SO_KEEPALIVE) => self.keeps_alive.into(),
            (SOL_SOCKET, SO_RCVBUF) => size(self.receive_buffer),
            (SOL_SOCKET, SO_SNDBUF) => size(self.send_buffer),
            (SOL_SOCKET, SO_RCVTIMEO) => return Ok(timeval(self.receive_timeout)),
            (SOL_SOCKET, SO_SNDTIMEO) => return Ok(timeval(self.send_timeout)),
            (SOL_SOCKET, SO_LINGER) => return Ok(self.linger.as_bytes().into()),
            (SOL_IP, IP_TTL) => self.hops.into(),
            (SOL_TCP, TCP_KEEPIDLE..=TCP_KEEPCNT) => *self.probe(name),
            _ => return Err(Errno::ENOPROTOOPT),
        };
        Ok(number.as_bytes().into())
    }
}
