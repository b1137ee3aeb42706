//! What a guest is given besides its streams, and how the WASI module learns of it.
//!
//! The format of the settings is described in `modules/common/src/settings.rs`.

use std::ffi::OsStr;
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use thinwall_kernel::fd::{Admission, FdNeeds, FdSource};
use thinwall_kernel::fs::Mounts;
use thinwall_kernel::limits::Limits;
use thinwall_kernel::process::Settings;
use thinwall_kernel::{LayerList, run};
use thinwall_kernel_iface::{Error, Kernel};

/// How many descriptors the WASI module opens for itself: an epoll set, and the directories of a
/// rename.
const MODULES_OWN: u32 = 3;

/// What a WASI guest is granted: mounts, listeners, and the right to make sockets.
///
/// It is public for `thinwall`'s `Command`, which makes a guest's kernel without a `Context`.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// Whether the guest may make sockets.
    pub makes_sockets: bool,
    /// The names that the guest can look up, with each of their addresses.
    pub hosts: Vec<(String, IpAddr)>,
    /// The guest's files.
    pub mounts: Mounts,
    listeners: Vec<Arc<OwnedFd>>,
}

impl Grants {
    /// Adds a listening socket.
    pub fn listen(&mut self, listener: TcpListener, settings: &mut Settings) {
        // Guests share the listener, so the module does their waiting. On a socket, this call
        // cannot fail.
        let _ = listener.set_nonblocking(true);
        self.listeners.push(Arc::new(listener.into()));
        settings.environment.insert("LISTEN_FDS".into(), self.listeners.len().to_string().into());
    }

    /// The listening sockets, in order.
    pub fn listeners(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.iter().map(AsFd::as_fd)
    }

    /// What the guest can learn of them.
    pub fn offer(&self) -> Offer<'_> {
        Offer {
            mounts: self.mounts.list.iter().map(|mount| &*mount.guest).collect(),
            listeners: self.listeners.len(),
            makes_sockets: self.makes_sockets,
            hosts: &self.hosts,
        }
    }

    /// The descriptor of the first directory.
    fn first_preopen(&self) -> u16 {
        u16::try_from(3 + self.listeners.len()).unwrap_or(u16::MAX)
    }

    /// The descriptors that a guest with these grants needs, given how many its streams take.
    pub fn needs(&self, settings: &Settings, streams: u32) -> FdNeeds {
        let opens = self.has_sockets() || !self.mounts.list.is_empty();
        let given = streams + self.preopen_count() + if opens { MODULES_OWN } else { 0 };
        FdNeeds { given, opens, max: settings.limits.descriptors, ..FdNeeds::default() }
    }

    /// Whether the guest can make or accept connections.
    pub fn has_sockets(&self) -> bool {
        self.makes_sockets || !self.listeners.is_empty()
    }

    fn preopen_count(&self) -> u32 {
        u16::try_from(self.mounts.list.len()).unwrap_or(u16::MAX).into()
    }

    /// Makes the kernel of a guest that has these grants, and no streams yet.
    pub fn kernel(
        &self,
        settings: &Settings,
        layers: &LayerList,
        admission: &Admission,
    ) -> Result<Kernel, Error> {
        // The module keeps the arguments and variables, and counts the guest's descriptors.
        let for_kernel = Settings {
            limits: Limits { descriptors: None, ..settings.limits },
            ..Settings::default()
        };
        let preopens = (&self.mounts, self.first_preopen());
        let (process, layers, has_dev) =
            run::create_with_preopens(&for_kernel, preopens, layers, admission)?;
        let mut kernel = Kernel::new(process, layers);
        self.apply(settings, has_dev, &mut kernel).map(|()| kernel)
    }

    /// Gives the module its settings, and the guest its listeners.
    fn apply(&self, settings: &Settings, has_dev: bool, kernel: &mut Kernel) -> Result<(), Error> {
        let limit = settings.limits.descriptors.unwrap_or_else(|| {
            let given = u32::from(self.first_preopen()) + self.preopen_count();
            kernel.process().default_share().saturating_add(given)
        });
        kernel.set_layer_settings(self.offer().encode(settings, limit, has_dev)?);

        let listeners = self.listeners.iter().cloned().map(FdSource::Fd);
        (3..=u16::MAX)
            .zip(listeners)
            .try_for_each(|(number, it)| kernel.process().connect(number, &it))
    }
}

/// What a guest can learn of its grants, whichever kernel it runs on.
#[derive(Debug)]
pub struct Offer<'a> {
    /// Its names for its mounts.
    pub mounts: Vec<&'a OsStr>,
    /// How many listeners it has.
    pub listeners: usize,
    /// As in [`Grants`].
    pub makes_sockets: bool,
    /// As in [`Grants`].
    pub hosts: &'a [(String, IpAddr)],
}

impl Offer<'_> {
    /// The module's settings, for a guest that may have `limit` descriptors. If it `has_dev`, that
    /// follows its mounts.
    pub fn encode(&self, settings: &Settings, limit: u32, has_dev: bool) -> Result<Vec<u8>, Error> {
        let mut encoded = Vec::with_capacity(256);
        let listeners = u16::try_from(self.listeners).unwrap_or(u16::MAX).into();
        // `/dev` takes none of the descriptors that the guest may have.
        let numbers = [limit.saturating_add(has_dev.into()), listeners, self.makes_sockets.into()];
        encoded.extend(numbers.map(u32::to_le_bytes).as_flattened());
        list(&mut encoded, &settings.args, |arg| {
            let parts = [arg.as_bytes()];
            check(parts, true, || Error::InvalidArgument(arg.clone()))
        })?;
        list(&mut encoded, &settings.environment, |(name, value)| {
            let is_name = !name.is_empty() && !name.as_bytes().contains(&b'=');
            let parts = [name.as_bytes(), b"=", value.as_bytes()];
            check(parts, is_name, || Error::InvalidEnvironment(name.clone()))
        })?;
        let names = self.mounts.iter().map(|name| name.as_bytes());
        list(&mut encoded, names.chain(has_dev.then_some(&b"/dev"[..])), |name| Ok([name]))?;
        let hosts =
            Vec::from_iter(self.hosts.iter().map(|(name, address)| format!("{name} {address}")));
        list(&mut encoded, &hosts, |line| Ok([line.as_bytes()])).map(|()| encoded)
    }
}

/// Returns the parts of a string, or `error` unless it `is_valid` and has no NUL.
fn check<const N: usize>(
    parts: [&[u8]; N],
    is_valid: bool,
    error: impl FnOnce() -> Error,
) -> Result<[&[u8]; N], Error> {
    if is_valid && !parts.iter().any(|part| part.contains(&0)) { Ok(parts) } else { Err(error()) }
}

/// Appends a list with a string for each item, made of the parts that `parts` gives.
fn list<'a, I: IntoIterator, const N: usize>(
    settings: &mut Vec<u8>,
    items: I,
    parts: impl Fn(I::Item) -> Result<[&'a [u8]; N], Error>,
) -> Result<(), Error> {
    let header = settings.len();
    let mut count = 0;
    settings.extend([0; 8]);
    for item in items {
        parts(item)?.iter().for_each(|part| settings.extend_from_slice(part));
        settings.push(0);
        count += 1;
    }
    // A number can saturate: the module then finds that the settings do not fit in its memory.
    let numbers =
        [count, settings.len() - header - 8].map(|n| u32::try_from(n).unwrap_or(u32::MAX));
    settings[header..][..8].copy_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
    Ok(())
}
