//! `wasi:random`. The insecure numbers are as good as the others.

use core::cell::OnceCell;

use thinwall_wasi_common::sys::linux;
use thinwall_wasi_common::sys::runtime::Global;

use crate::canon::lift::List;
use crate::canon::lower;
use crate::infallible;

pub(crate) fn bytes(len: u64) -> List {
    let Ok(len) = usize::try_from(len) else {
        trap!("{len} random bytes do not fit in the guest's memory")
    };
    let region = lower::allocate(len, 1, 1);
    infallible("getrandom", linux::fill_random(region));
    List { address: region.address(), len }
}

pub(crate) fn number() -> u64 {
    let [number] = infallible("getrandom", linux::random_words());
    number
}

pub(crate) fn insecure_seed() -> [u64; 2] {
    static SEED: Global<OnceCell<[u64; 2]>> = Global::new(OnceCell::new());

    *SEED.get_or_init(|| infallible("getrandom", linux::random_words()))
}
